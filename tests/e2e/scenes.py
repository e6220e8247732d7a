"""A seeded set of camera scenes: real footage with a known fault or none, through H.264.

A scene passes through the stages of a camera in their order: the lens, the light, the sensor's
noise, the overlays and the encoder. The footage and the photographs are OpenCV's samples.
"""

import gzip
import random
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from stand_in import FPS

SAMPLES = Path("/usr/share/doc/opencv-doc")
FONT = "/usr/share/fonts/truetype/dejavu/DejaVuSans-Bold.ttf"
STREET = "examples/data/vtest.avi"
VIDEOS = [STREET] * 5 + ["examples/data/tree.avi"]
VIDEOS += ["opencv4/html/box.mp4.gz", "opencv4/html/cup.mp4.gz"]
ROOMS = ["basketball1.png", "left01.jpg", "right.jpg", "box_in_scene.png", "leuvenA.jpg"]
ROOMS = [f"examples/data/{name}" for name in ROOMS] + [STREET]
SIZES = [(360, 640)] * 4 + [(480, 640), (576, 704), (720, 1280), (720, 1280), (1080, 1920)]
FAULT_SECONDS = 10
HEALTHY_SECONDS = 24


def _text(text, x, y, style, height=0.05):
    return f"drawtext={FONT}:text='{text}':x={x}:y={y}:fontsize=h*{height}:{style}"


_CLOCK = r"%{pts\:gmtime\:1800000000}"
_WHITE, _OUTLINED = "fontcolor=white", "fontcolor=white:borderw=2"
_BOXED = "fontcolor=white:box=1:boxcolor=black:boxborderw=4"
OVERLAYS = {
    "none": ["null"],
    "clock": [_text(_CLOCK, "w/40", "h/30", _WHITE), _text("Yard", "w*.85", "h*.9", _WHITE)],
    "outlined": [_text(_CLOCK, "w*.97-tw", "h*.92", _OUTLINED), _text("Gate 2", 9, 9, _OUTLINED)],
    "boxed": [_text(_CLOCK, "w*.98-tw", "h/40", _BOXED, 0.065)],
    "bar": ["drawbox=h=ih*.08:color=black:t=fill", _text(f"CAM 04   {_CLOCK}", 9, "h/60", _WHITE)],
    "caption": [
        _text(_CLOCK, "w/40", "h/30", _OUTLINED),
        _text("LOADING BAY", "(w-tw)/2", "h*.55", _OUTLINED, 0.075),
    ],
}


def _dimmed(share):
    return f"lutyuv=y=16+(val-16)*{share},hue=s={share}"


LIGHTS = {
    "day": "null",
    "dim": _dimmed(0.3),
    "night": _dimmed(0.12),
    "lamp": f"vignette=1.4:dither=0,{_dimmed(0.45)}",
    # From day to night in 20 s.
    "dusk": "eq=eval=frame:contrast='max(.12,1-t/22)':brightness='-.44*min(.88,t/22)'",
    # From dim colour, through a dark moment, to a soft grey picture that is lit from the middle.
    "infrared": "lutyuv=y=16+(val-16)*.2:enable='lt(t,8)',"
    "drawbox=color=black:t=fill:enable='between(t,8,8.8)',"
    + ",".join(
        f"{step}:enable='gt(t,8.8)'"
        for step in ("hue=s=0", "eq=gamma=1.3", "vignette=0.9:dither=0", "gblur=sigma=0.8")
    ),
    # The light goes off and comes on again.
    "switched": "lutyuv=y=16+(val-16)*.15:enable='between(t,6,17)'",
}


@dataclass(frozen=True)
class Scene:
    """fault: the state that it should raise, or None.

    onset: the seconds of healthy footage that come before the fault. With no fault, all motion
        stops then, and the sensor goes on.
    strength: of a blur, its sigma in pixels of a picture 640 wide. Of a cover, its glow's level.
    stopped: for a frozen scene, whether the stream repeats, clock and all, in place of the sensor.
    still: whether one picture is all that the camera looks at.
    """

    fault: str | None = None
    source: str = STREET
    start: float = 0
    flipped: bool = False
    still: bool = False
    size: tuple[int, int] = (360, 640)
    onset: int = 0
    strength: float = 0
    stopped: bool = False
    light: str = "day"
    noise: int = 0
    overlay: str = "none"
    key_seconds: int = 2
    rate: int = FPS
    quality: str = "-crf 23"

    @property
    def seconds(self):
        return self.onset + FAULT_SECONDS if self.fault else HEALTHY_SECONDS

    @property
    def doubtful(self):
        """Whether it is frozen in a way that can give the same stream as a still scene does."""
        return self.fault == "frozen" and not self.stopped and (self.onset == 0 or self.noise < 4)

    def _lens(self):
        after = f"enable='gte(t,{self.onset})'"
        glow = f"20+({self.strength}-20)*exp(-(pow(X/W-.6,2)+pow(Y/H-.4,2))*7)"
        cloth = f"color=size=64x36:rate={self.rate},format=yuv420p,geq=lum='{glow}':cb=124:cr=134"
        return {
            "black": f"drawbox=color=black:t=fill:{after}",
            "covered": f"null[view];{cloth},scale=640:480[cloth];[view][cloth]overlay={after}",
            "blurred": f"gblur=sigma={self.strength}:steps=2:{after}",
        }.get(self.fault, "null")

    def _filters(self):
        freeze = f"trim=end_frame={self.onset * self.rate + 1},tpad=stop=-1:stop_mode=clone"
        return [
            "null" if self.still else f"fps={self.rate}",
            "scale=640:480:out_range=limited,format=yuv420p",
            "hflip" if self.flipped else "null",
            f"loop=-1:1,setpts=N/{self.rate}/TB,fps={self.rate}" if self.still else "null",
            freeze if self.onset and not self.fault else "null",
            self._lens(),
            LIGHTS[self.light],
            "scale={1}:{0}".format(*self.size),
            f"noise=alls={self.noise}:allf=t" if self.noise else "null",
            freeze if self.fault == "frozen" and not self.stopped else "null",
            *OVERLAYS[self.overlay],
        ]

    def frames(self):
        """In I420, at Frigate's rate."""
        with tempfile.TemporaryDirectory() as directory:
            source, stream = SAMPLES / self.source, Path(directory, "stream.mkv")
            if source.suffix == ".gz":
                packed, source = source, Path(directory, source.stem)
                source.write_bytes(gzip.decompress(packed.read_bytes()))
            command = ["ffmpeg", "-v", "fatal", "-nostdin"]
            command += [] if self.still else ["-stream_loop", "-1"]
            command += ["-ss", str(self.start)] if self.start else []
            command += ["-i", source, "-an", "-t", str(self.seconds)]
            command += ["-vf", ",".join(self._filters()), "-c:v", "libx264", "-threads", "1"]
            command += ["-preset", "veryfast", *self.quality.split()]
            command += ["-g", str(self.key_seconds * self.rate), "-sc_threshold", "0", stream]
            subprocess.run(command, check=True)
            command = ["ffmpeg", "-v", "error", "-nostdin", "-i", stream, "-vf", f"fps={FPS}"]
            frame_bytes = self.size[0] * self.size[1] * 3 // 2
            with subprocess.Popen([*command, "-f", "rawvideo", "-"], stdout=subprocess.PIPE) as run:
                for number, frame in enumerate(iter(lambda: run.stdout.read(frame_bytes), b"")):
                    if not self.stopped or number <= self.onset * FPS:
                        shown = frame
                    yield shown


def _drawn(draw, fault, **fixed):
    still = fixed.get("still", False)
    source = draw.choice(ROOMS if still else VIDEOS)
    size = draw.choice(SIZES)
    rates = ["-crf 20", "-crf 28", f"-b:v {size[0] * size[1] * draw.choice([1, 2])}"]
    fields = {
        "source": source,
        "start": draw.randrange(50) if source == STREET else 0,
        "flipped": draw.random() < 0.5,
        "size": size,
        "onset": draw.choice([0, 5, 7]) if fault else 0,
        "light": draw.choice(["day", "day", "dim"]),
        "noise": draw.choice([2, 4, 8, 12]),
        "overlay": draw.choice(list(OVERLAYS)),
        "key_seconds": draw.choice([1, 2, 2, 4]),
        "rate": draw.choice([FPS, FPS, 2 * FPS]) if size[0] < 720 else FPS,
        "quality": draw.choice(["-crf 23", *(f"-tune zerolatency {rate}" for rate in rates)]),
    }
    return Scene(fault, **fields | fixed)


def _half(seed):
    draw = random.Random(seed)
    scenes = []
    for _ in range(2):
        scenes += [_drawn(draw, None, light=light) for light in LIGHTS]
        scenes += [_drawn(draw, None, light="night")]
        scenes += [_drawn(draw, None, still=True, light=light) for light in ("day", "dim", "night")]
        scenes += [_drawn(draw, None, still=True, noise=noise) for noise in (2, 4)]
        scenes += [_drawn(draw, None, still=True, key_seconds=key) for key in (10, 30)]
        scenes += [_drawn(draw, "black") for _ in range(4)]
        scenes += [
            _drawn(draw, "covered", strength=level, light="day")
            for level in (50, 80, 110, 150, 220)
        ]
        scenes += [_drawn(draw, "blurred", strength=sigma) for sigma in (4, 4, 5, 6, 8, 12)]
        scenes += [_drawn(draw, "frozen") for _ in range(4)]
        scenes += [_drawn(draw, "frozen", stopped=True, onset=5)]
    # The encoder hides all of these sensors' noise, so their pictures rest between key frames.
    quiet = {"still": True, "quality": "-crf 23", "size": (360, 640)}
    scenes += [_drawn(draw, None, noise=noise, **quiet) for noise in (1, 1, 2, 2)]
    # The other videos have so much noise of their own that stopping them is a freeze.
    halted = {"source": STREET, "onset": 5, "size": (360, 640)}
    return scenes + [_drawn(draw, None, noise=noise, **halted) for noise in (1, 2, 3, 4)]


# The first is for choosing rules and thresholds. The second is only for judging them, and needs a
# new seed once it has been used for more.
TUNING, HELD_OUT = _half(1), _half(3)
