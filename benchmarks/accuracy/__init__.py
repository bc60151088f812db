"""How much AP a way of predicting costs."""
