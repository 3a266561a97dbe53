"""The fitting routine, the stages that it returns, the summary, and saving."""
