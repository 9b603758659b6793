"""Damages test images, and measures how well trained runs fill them in and classify them.

It takes runs of MMVA, CMMVA and the CNN, on MNIST, SVHN or any other images.
"""

from mmgen.cli.study import main
from mmgen.studies import imputation

if __name__ == "__main__":
    main(imputation.ImputationSettings(), imputation.run, __doc__)
