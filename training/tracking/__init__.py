"""What a run reports: events, the terminal and MLflow."""
