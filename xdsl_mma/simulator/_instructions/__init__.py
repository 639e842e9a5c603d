"""The rules that decode instructions. Each module has a table `RULES`, by family."""
