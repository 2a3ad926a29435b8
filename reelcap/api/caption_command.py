from reelcap.inference.outputs.writer import CaptionOutput

__all__ = ["CaptionOutput"]
