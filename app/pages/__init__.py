"""The Streamlit part of each page: its settings, and the job whose results it shows."""
