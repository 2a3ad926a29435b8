"""Visual encoders: from frames to named streams of features."""

from reelcap.models.encoders.frames import FrameEncoder, pretrained_encoder
from reelcap.models.encoders.motion import MotionEncoder, pretrained_motion
from reelcap.models.encoders.tiny import TINY

__all__ = ["TINY", "FrameEncoder", "MotionEncoder", "pretrained_encoder", "pretrained_motion"]
