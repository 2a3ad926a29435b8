"""Files of predicted captions."""
