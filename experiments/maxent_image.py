"""Rebuilds an image from its low DCT frequencies under three MaxEnt priors."""

from mmgen.cli.study import main
from mmgen.studies import image

if __name__ == "__main__":
    main(image.ImageSettings(), image.run, __doc__)
