"""Bringing HDR, wide-gamut and profiled pictures to the standard colours that encoders were trained on."""

import io
from functools import lru_cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageCms

_PQ, _HLG = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_VIDEO_GAMMA = 2.4  # of a standard display, by BT.1886
_KNEE = 0.75  # light below this share of white is never compressed
_PEAK_PERCENTILE = 99.9

# The chromaticities of red, green, blue and white. Standard-definition primaries are too near BT.709's to matter.
_D65 = (0.3127, 0.3290)
_BT709 = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06), _D65)
_WIDE_GAMUTS: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    ColorPrimaries.SMPTE431: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), (0.314, 0.351)),
    ColorPrimaries.SMPTE432: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), _D65),
}
_SAME_COLOUR_LEVELS = 3  # the many sRGB profiles differ by their rounding


def needs_mapping(transfer: int, primaries: int) -> bool:
    """Both are code points of ITU-T H.273, as video, HEIF, AVIF and PNG carry them."""
    return transfer in (_PQ, _HLG) or primaries in _WIDE_GAMUTS


def to_standard(levels: np.ndarray, transfer: int, primaries: int) -> Image.Image:
    """An 8-bit BT.709 picture from RGB or RGBA levels between 0 and 1. HDR is tone-mapped."""
    is_hdr = transfer in (_PQ, _HLG)
    light = _light(levels[..., :3], transfer)
    if is_hdr and primaries == ColorPrimaries.UNSPECIFIED:
        primaries = ColorPrimaries.BT2020
    if gamut := _WIDE_GAMUTS.get(primaries):
        light = light @ np.linalg.solve(_to_xyz(_BT709), _to_xyz(gamut)).T.astype(np.float32)
    light = (_compress_highlights(light) if is_hdr else light).clip(0, 1)
    if transfer == ColorTrc.IEC61966_2_1:
        signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    else:
        signal = light ** (1 / _VIDEO_GAMMA)
    return Image.fromarray((255 * np.dstack([signal, levels[..., 3:]])).round().astype(np.uint8))


def apply_profile(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert to sRGB. As in a viewer, a profile that is damaged or is for other channels is ignored."""
    mode = {"L": "L", "LA": "L", "1": "L", "CMYK": "CMYK"}.get(picture.mode, "RGB")
    transform = _transform(profile, mode) if profile else None
    if transform is None:
        return picture
    opacity = picture.convert("RGBA").getchannel("A") if picture.has_transparency_data else None
    converted = transform.apply((picture if opacity is None else picture.convert("RGBA")).convert(mode))
    if opacity is not None:
        converted.putalpha(opacity)
    return converted


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if it would change nothing that shows."""
    try:
        flags = ImageCms.Flags.NOCACHE  # threads share it
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError:
        return None
    steps = np.arange(0, 256, 51, dtype=np.uint8)
    chart = Image.fromarray(np.stack(np.meshgrid(steps, steps, steps), -1).reshape(1, -1, 3)).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_COLOUR_LEVELS else None


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Displayed light, where diffuse white is 1. The HDR curves are those of BT.2100."""
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
        return nits / _WHITE_NITS
    if transfer == _HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        return 1000 / _WHITE_NITS * scene**1.2  # a 1,000-nit display's gamma, on each channel as FFmpeg's zscale has it
    if transfer == ColorTrc.IEC61966_2_1:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return signal**_VIDEO_GAMMA


def _compress_highlights(light: np.ndarray) -> np.ndarray:
    """Bend the picture's own peak down to white, keeping hues. A picture with nothing above white is unchanged."""
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(_KNEE)
    peak = max(1.0, float(np.percentile(brightest, _PEAK_PERCENTILE)))
    excess = brightest - _KNEE
    bent = _KNEE + excess / (1 + excess * (1 / (1 - _KNEE) - 1 / (peak - _KNEE)))
    return light * (bent / brightest)[..., None]


def _to_xyz(gamut: tuple[tuple[float, float], ...]) -> np.ndarray:
    """The matrix from linear RGB to CIE XYZ, scaled so that the gamut's white becomes D65."""
    *corners, white, d65 = (np.array([x / y, 1, (1 - x - y) / y]) for x, y in (*gamut, _D65))
    columns = np.stack(corners, 1)
    return (d65 / white)[:, None] * columns * np.linalg.solve(columns, white)
