"""The workstation package: data sets, recipes, training, int8 export and evaluation."""
