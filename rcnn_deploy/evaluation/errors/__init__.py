"""Why a model loses AP: each mistake's cause, what the causes cost, and where to look."""
