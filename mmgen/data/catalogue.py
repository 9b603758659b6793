"""The data sets that can be asked for by name: where they come from, and what they hash to."""

from typing import NamedTuple

from mmgen.data.readers import idx, svhn


class Entry(NamedTuple):
    """A built-in data set.

    Attributes:
        sha256: Of each official file.
        content: For an IDX set, the fingerprint of its four arrays, which repacking leaves alone.
    """

    url: str
    sha256: dict[str, str]
    content: str = ""
    class_names: tuple[str, ...] = ()


def _idx_files(*sha256: str) -> dict[str, str]:
    return dict(zip(idx.NAMES, sha256, strict=True))


CATALOGUE = {
    "mnist": Entry(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        _idx_files(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        "2eb4d82c94e1e65af5a565df335e810e7cfbcdeb8ce2cf9674792583d7c4266b",
    ),
    "fashion_mnist": Entry(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        _idx_files(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        "82d70dcdc5da191ddf3b196edf5bb57def209309d3d0597d9a50cb21e8a89bc6",
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "svhn_cropped": Entry(
        "http://ufldl.stanford.edu/housenumbers",
        {
            svhn.TRAIN: "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            svhn.TEST: "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            svhn.EXTRA: "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
        },
    ),
}
