"""Questions asked of models, priors and posteriors: validation, closed forms and design."""
