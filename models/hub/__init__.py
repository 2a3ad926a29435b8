"""Any image- or video-text-to-text model of transformers, through its own processor and chat template."""
