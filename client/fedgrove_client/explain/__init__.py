"""SHAP values of a site's predictions, as tables and plots."""
