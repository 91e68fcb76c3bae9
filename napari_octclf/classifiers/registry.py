"""Every classifier that a method may use."""

from napari_octclf.classifiers.base import Classifier
from napari_octclf.classifiers.lda import Lda
from napari_octclf.classifiers.logistic import Logistic
from napari_octclf.classifiers.mlp import SmallNetwork
from napari_octclf.classifiers.networks.cnn3d import Cnn3d
from napari_octclf.classifiers.networks.conv_lstm import ConvLstm
from napari_octclf.classifiers.networks.vgg import TunedVgg, Vgg
from napari_octclf.classifiers.rvm import Rvm
from napari_octclf.classifiers.svm import Svm, SvmOrLda
from napari_octclf.classifiers.texton_neighbours import TextonNeighbours
from napari_octclf.classifiers.trees import BoostedTrees
from napari_octclf.core.records import Registry

CLASSIFIERS = Registry[Classifier](
    "classifier",
    SvmOrLda,
    Svm,
    Lda,
    Logistic,
    BoostedTrees,
    SmallNetwork,
    Rvm,
    TextonNeighbours,
    Vgg,
    TunedVgg,
    ConvLstm,
    Cnn3d,
)
