"""From a target and logged rows to the weighted sums that the estimators take."""
