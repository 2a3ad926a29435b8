"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

SHARDS = "A folder made by `shards build`: a path, or s3://BUCKET/FOLDER."
TRANSLATOR = "A text-only reelcap model, a Hugging Face sequence-to-sequence model, or a file of ready translations."

Model = Annotated[
    str, Argument(help="A model folder such as OUT/model, on a path or S3; a hub name; or a transformers folder.")
]
Prompt = Annotated[str | None, Option(help="What to ask a hub model. Default: the prompt that it was tuned with.")]
Frames = Annotated[
    int | None, Option(help="How many frames a hub model sees. Default: as tuned, or the shards', or 4.")
]
Workers = Annotated[
    int | None, Option(help="Run on Ray Data with this many copies of the model, each on a GPU if there are any.")
]
Data = Annotated[str, Option(help=SHARDS)]
Split = Annotated[str, Option(help="The split to score: train, val or test. Use val while you choose settings.")]
Json = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on standard output.")]
Beam = Annotated[int | None, Option(help="Beam width, from 1 (greedy) to 256. Default: the recipe's.")]
Precision = Annotated[str | None, Option(help="Decode in fp32, bf16, fp16 or auto. Default: the recipe's, else auto.")]
Samples = Annotated[
    int | None, Option(help="Pick the consensus of this many samples, up to 1024; 0 for none. Default: the recipe's.")
]
Ensemble = Annotated[
    list[str] | None, Option(help="Another model to decode with, of the same encoder, frames and language. Repeatable.")
]
Meteor = Annotated[bool, Option(help="Compute METEOR, which needs Java and takes some seconds.")]
Media = Annotated[str | None, Option(help="The clips' folder, on a path or S3. It adds scores by the pictures.")]
ClipModel = Annotated[str | None, Option(help="The SigLIP or CLIP model behind those scores. Default: SigLIP base.")]
Fluency = Annotated[bool, Option("--fluency", help="Add the captions' perplexity under a small language model.")]
FluencyModel = Annotated[str | None, Option(help="That language model. Default: DistilGPT2.")]
PerClip = Annotated[str | None, Option(help="Write each clip's scores to this file, as JSON Lines.")]
Columns = Annotated[str | None, Option(help="Which column or key holds what, as in media=videoid,caption=name.")]
References = Annotated[
    list[Path] | None, Option(help="Score against this annotation file, which must cover the split. Repeatable.")
]
Translator = Annotated[str | None, Option(help=f"Translate the captions into --lang. {TRANSLATOR}")]
TargetLang = Annotated[str | None, Option(help="The language to translate into. Only a reelcap model knows its own.")]


def api_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Given a command's `locals()`, return the arguments for its function in the API, which has the same names."""
    return {name: value for name, value in arguments.items() if name != "as_json"}
