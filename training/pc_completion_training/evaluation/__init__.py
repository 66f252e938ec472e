"""Scoring and reporting. Each data source yields `Score` rows, and is summarised in a `Report`."""
