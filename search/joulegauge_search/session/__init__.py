"""One `optimize` from start to finish: its workers, its record and its final judgement."""
