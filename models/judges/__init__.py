"""Pretrained models that score captions, in fp32 so that scores do not depend on the hardware."""
