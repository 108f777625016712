from .forecaster import Tmd as Tmd
