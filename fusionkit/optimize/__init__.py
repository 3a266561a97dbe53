"""The sample-specific problem, proximal operators, and calibration."""
