"""Problems whose transition probabilities are known."""
