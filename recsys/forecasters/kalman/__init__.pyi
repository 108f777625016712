from .forecaster import Kalman as Kalman
