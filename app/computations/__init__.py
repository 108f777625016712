"""What each page computes, as generators of partial results. Independent of Streamlit."""
