"""What a summary tells its reader about the figures that it lacks."""

PENALISED = (
    "No standard errors: a penalty or a bound pulls the coefficients away from least squares, so the usual "
    "errors and tests would be wrong. Fit with l2=0, l1=0 and no bounds to get them."
)
UNCONVERGED = (
    "No standard errors: descent did not converge to the least-squares solution, which is what they "
    "describe. Run more epochs, or use the normal equation."
)
NO_FREEDOM = "No standard errors: the data has too few rows for this many coefficients."
UNIDENTIFIED = (
    "Not identified: these columns are constant or linearly dependent, so other values of their "
    "coefficients fit equally well. Drop the redundant columns to get their standard errors."
)
EXACT_FIT = (
    "The fit{of} is exact: its residuals are only rounding, so the errors are zero and there is nothing "
    "to test. Check whether the target was computed from the features."
)
SATURATED = (
    "Some coefficients rest on a row with a leverage of 1, whose residual is zero whatever its variance, "
    "so they have no {cov} error."
)
ONLY_ROUNDING = (
    "Some coefficients have no {cov} error: the fit cancels the residuals that it would come from, and "
    "leaves only rounding. That happens when a coefficient rests on whole clusters, or on rows that are "
    "fitted exactly."
)
NEGATIVE_VARIANCE = (
    "Some coefficients have no error: two-way clustering gave them a negative variance, as it can with "
    "few clusters. Cluster one way, by the labels with fewer clusters."
)
NO_WALD = (
    "No F test: the {cov} covariance of the slopes is singular, as it is when there are too few clusters "
    "or a coefficient rests on a single cluster or row."
)
DESCENT = "Descent stops near the least-squares optimum; t, p and the intervals are about the optimum."
ROUGH = (
    "These standard errors come from fixed-point or float32 products, with a relative error below "
    "{error:.0e}, and the table shows only the digits that this allows. Pass X and y for full accuracy."
)
