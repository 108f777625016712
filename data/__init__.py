"""The bundled synthetic sample, installed as `recsys.data`."""
