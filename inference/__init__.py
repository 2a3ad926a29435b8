"""Using a trained model: model folders, captioning, translation, evaluation and reports."""
