"""The Streamlit app, installed as `recsys.app`."""
