"""Each command's help lists only options that have an effect there, and choices that work."""

import functools
import json
import re

import pytest

from command import Command
from graphs import write_networks
from harness import Server

X = "[[1.0,-5,5],[nan,2,0]]"
RAMP = "[[0,90,30,7],[5,60,250,1],[9,0,20,99]]"
BOXES = "[[0,0,4,6],[1,0,4,6],[9,8,12,15]] 0.9,0.8,0.7 0 0.5"
FRAME = "[[9,90],[200,40],[60,170]]"
SEARCH = (
    "--axes 0; --op first-match; --keep-dims; --skip-nan; --index-dtype int8;"
    "--skip-nan --op abs-max | --last-tie; --axes 1 | --index-form flat;"
    "--op first-match | --condition less; --op first-match --condition greater | --value 3;"
    "--op first-match --condition within | --tolerance 1;"
    "--index-form coordinate | --coordinate-axis 1"
)

# For each command, a line that works and its own options. Each must change the line's result. What
# comes before a bar is added to both lines, or with a leading ! replaces the line's arguments.
COMMANDS = {
    "reduce": (
        f"sum {X}",
        "--axes 0; --keep-dims; --noop-with-empty-axes; --skip-nan; --dtype float32",
    ),
    "argmax": (X, SEARCH),
    "argmin": (X, SEARCH),
    "topk": (
        "[[1,5,5]] -k 1",
        "--axis 0; --smallest; --last-tie; --index-dtype int8; ![1,2] | -k 2",
    ),
    "scatter": (
        "[[1,2],[3,4]] [[0,-1]] 9",
        "--mode elements; --reduction add; --mode elements | --axis 1; --drop-invalid;"
        "--reduction add | --exclude-old",
    ),
    "gather": (
        "[[1,2],[3,4]] [[1],[-1]]",
        "--mode nd; --axis 1; --mode nd | --batch-dims 1; --fill 7",
    ),
    "reorder": (
        "[[[[1.75,2],[3,300]]]]",
        "--slice :,:,1:; --flip 3; --permute 3,2,1,0; --transpose; --reshape 4; --space-to-depth 2;"
        "--to nhwc | --from nchw; --from nchw | --to nhwc; --scale 2; --divisor 2; --shift 1;"
        "--quantize 2; --quantize 2 | --zero-point int8:1; --dtype int8;"
        "--scale 1,2 | --channel-axis 3;"
        "!3.0 | --accumulate 1.0; !3.0 --accumulate 1.0 | --factor 2;"
        "--dtype int8 | --round-nearest; !300 --dtype int8 | --saturate; !3 | --dequantize 2;"
        "!int8[1,1,1,1,8]:0 --from nchw8c --to nchw | --channels 2;"
        "!int8[1,4,1,1]:0 | --depth-to-space 2;"
        "![[[[1,2],[3,4]],[[5,6],[7,8]]]] --space-to-depth 2 | --block-order crd",
    ),
    "map": ("add 1,2 3", "--dtype int8"),
    "unary": ("abs 1,2", "--dtype int8"),
    "where": ("1,0 2 3", "--dtype int8"),
    "concat": ("[[1]] [[2]]", "--axis 1; --dtype int8"),
    "softmax": ("[[1.0,2]]", "--axis 0; --log; --dtype float32"),
    "matmul": ("[[1,2],[3,4]] [[5,6],[7,8]]", "--transpose-a; --transpose-b; --dtype int32"),
    "decode": ("ramp.png", "--to gray; --max-pixels 1"),
    "image": (
        "ramp.png --height 2 --width 2",
        "--crops 0,0,2,2; --filter nearest; --antialias; --shorter-side 3; --to gray; --scale 2;"
        "--divisor 2; --shift 1; --channels-last; --dtype int16; --frame-height 2; --frame-width 2;"
        "--window; --crops 0,0,4,1 | --letterbox; --crops 0,0,9,9 | --padding 7;"
        "!ramp.png --width 4 | --height 1; !ramp.png --height 3 | --width 1;"
        "!nv12 frame.npy | --matrix bt709; !nv12 frame.npy | --full-range;"
        "!gray uint8[2,2,1]:0 | --batch",
    ),
    "resize": (
        f"{RAMP} --height 2 --width 3",
        "--filter nearest; --align-corners; --dtype int8; ![[1]] --width 1 | --height 2;"
        "![[1]] --height 1 | --width 2",
    ),
    "blur": (
        f"gaussian [{RAMP}] --sigma 1",
        "--size 3; --width 3 | --height 3; --height 3 | --width 3; --channels-last; --dtype int8;"
        f"!gaussian {RAMP} --size 3 | --sigma 3",
    ),
    "morphology": (
        f"dilate [{RAMP}] --size 2",
        f"--channels-last; !erode {RAMP} | --size 2; !erode {RAMP} --width 1 | --height 2;"
        f"!erode {RAMP} --height 1 | --width 2",
    ),
    "components": (
        "[[1,0],[0,1]] --max-total 2",
        "--min-area 3; --connectivity 4; ![[1]] | --max-total 1",
    ),
    "nms": (
        f"{BOXES} --max-total 3",
        "--window 0,0,20,20; --max-per-class 1; --boxes centers; --y-first;"
        f"!{BOXES} | --max-total 1;"
        "--classes id-input | --class-ids 0,1,0; --class-ids 0,1,0 | --classes id-input;"
        "--classes id-input --class-ids 0,1,0 | --across-classes",
    ),
    "model": ("pair 0,1", "--outputs found; --max-size 3"),
    "run": ("copy.json -i 0,1", "!-i 0,1 | --pipeline pair; !-p pair | --input 0,1"),
    "bench": ("-i 1,2 --plan", "!-i 0,1 --plan | --pipeline pair; !--plan | --input 0,1"),
    "resident read": ("kept", ""),
    "resident write": ("written 1,2", ""),
    "resident list": ("", ""),
    "resident delete": ("kept --if-version 99", ""),
    "info": ("", ""),
    "reload": ("", ""),
    "health": ("", ""),
}

# These change no result. The first allows another order on a GPU, and other tests show the rest.
UNSEEN = {
    "scatter": {"--unordered"},
    "bench": {"--callers", "--seconds", "--balance"},
    "resident delete": {"--if-version"},
}
FOR_ALL = {"--help", "--json", "--address", "--timeout", "--token-file"}
FOR_ALL |= {"--tls", "--tls-ca", "--tls-cert", "--tls-key"}
FOR_REQUESTS = {"--placement", "--device", "--plan", "--inline", "--verbose", "--state-key"}
FOR_FILES = {"--output", "--output-format"}
FOR_WRITES = {"--if-version", "--append", "--durable", "--transient", "--no-transient"}
FOR_WRITES |= {"--location", "--ttl"}
FOR_SEVERAL_INPUTS = {"--initial-from", "--initial-dtype", "--initial"}
NO_REQUEST = {"resident list", "resident delete", "info", "reload", "health"}
SEVERAL_INPUTS = {"scatter", "gather", "reorder", "map", "where", "concat", "matmul", "image"}
SEVERAL_INPUTS |= {"nms", "model", "run", "bench"}


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    directory = tmp_path_factory.mktemp("help")
    graph = "(float[N] x) => (float[N] y, int64[1, M] found) { y = Neg(x) found = NonZero(x) }"
    with Server("--models", write_networks(directory / "models", pair=graph)) as server:
        cli = Command(server.address, directory)
        cli(f"reorder {RAMP} --dtype uint8 -o ramp.png")
        cli(f"reorder {FRAME} --dtype uint8 -o frame.npy")
        (directory / "copy.json").write_text('{"steps": [{"reorder": {}}]}')
        cli("resident write kept 1,2")
        cli("resident write kept 1,2 --state-key k")
        yield cli


@functools.cache
def listed(cli, command):
    """Each option's last name, with its help on one line."""
    blocks = re.findall(r"^  (-\S+)(.*(?:\n {3,}.*)*)", cli(f"{command} --help"), re.MULTILINE)
    return {names.split(",")[-1]: " ".join(text.split()) for names, text in blocks}


def trials(command):
    """Each of its own options, with a line that lacks it and one that has it."""
    line, options = COMMANDS[command]
    for trial in filter(None, options.split(";")):
        context, _, words = trial.strip().rpartition("|")
        without = f"{command} {context[1:] if context.startswith('!') else f'{line} {context}'}"
        yield words.split()[0], without, f"{without} {words}"


def test_every_command_is_tried(cli):
    def commands(line):
        return re.findall(r"^  (\w+) ", cli(line).split("Subcommands:")[1].split("\n\n")[0], re.M)

    found = {*commands("--help"), *(f"resident {name}" for name in commands("resident --help"))}
    assert found - {"resident"} == COMMANDS.keys()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_options_that_have_an_effect(cli, command):
    @functools.cache
    def result(line):
        done = cli.run(f"{line} --json")
        return json.loads(done.stdout)["outputs"] if done.returncode == 0 else None

    expected = FOR_ALL | UNSEEN.get(command, set())
    for option, without, with_it in trials(command):
        assert result(with_it) != result(without), with_it
        assert (result(with_it) is None) == (option == "--max-pixels"), with_it
        expected.add(option)
    if command not in NO_REQUEST:
        expected |= FOR_REQUESTS
        expected |= FOR_WRITES if command != "bench" else set()
        expected |= FOR_FILES if command not in ("bench", "resident write") else set()
        expected |= FOR_SEVERAL_INPUTS if command in SEVERAL_INPUTS else set()
    assert listed(cli, command).keys() == expected


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - NO_REQUEST - {"bench"}))
def test_the_shared_options_reach_each_command(cli, command):
    name = "written" if command == "resident write" else command.replace(" ", "-")
    target = "" if command == "resident write" else f"-o resident:{name}"
    line = f"{command} {COMMANDS[command][0]} {target} --state-key k --ttl 900 --transient"
    done = cli.run(f"{line} --placement cpu --json -v")
    assert done.stdout.startswith(b'{"outputs":')
    assert re.search(
        rf"^ran on cpu.*^{name}@k\t.*ttl 15m\ttransient", done.stderr.decode(), re.S | re.M
    )


def test_a_verbose_bench_describes_a_call(cli):
    assert cli.run("bench -i 1,2 --seconds 0.01 -v").stderr.startswith(b"ran on cpu")


# Ops share these enums, and each takes only some values. One of each kind is tried.
DTYPES = ("bool", "uint64", "bfloat16")
COLOURS = ("rgb", "bgr", "gray", "rgba", "nv12")
CHOICES = {
    "argmax 1,2 --index-dtype": DTYPES,
    "topk 1,2 -k 1 --index-dtype": DTYPES,
    "reduce max bool[2]:1 --dtype": DTYPES,
    "reorder 1,2 --dtype": DTYPES,
    "map add 1 2 --dtype": DTYPES,
    "unary abs 1 --dtype": DTYPES,
    "where 1 2 3 --dtype": DTYPES,
    "concat 1,2 --dtype": DTYPES,
    "softmax 1.0,2 --dtype": DTYPES,
    "matmul [[1]] [[2]] --dtype": DTYPES,
    "resize [[1]] --height 1 --width 2 --dtype": DTYPES,
    "blur box [[1]] --size 1 --dtype": DTYPES,
    "image ramp.png --dtype": DTYPES,
    "image ramp.png --to": COLOURS,
    "decode ramp.png --to": COLOURS,
}


@pytest.mark.parametrize("line", CHOICES)
def test_help_lists_the_choices_that_work(cli, line):
    command, *_, option = line.split()
    offered = listed(cli, command)[option].rpartition(": ")[2].split(", ")
    working = {choice for choice in CHOICES[line] if cli.run(f"{line} {choice}").returncode == 0}
    assert working
    assert working == set(CHOICES[line]) & set(offered)
