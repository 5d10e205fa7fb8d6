"""The mathematics of low-rank multi-task AUC optimisation, apart from rounds and sites."""
