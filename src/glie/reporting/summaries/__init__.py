"""Each type of result as blocks (`summarize_*`) and as JSON (`build_*_json`)."""
