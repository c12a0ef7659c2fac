"""Pull back: share a fitted population among all the parameters that give the same readings."""
