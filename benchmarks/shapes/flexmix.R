# The count that flexmix chooses by BIC: Rscript flexmix.R FILE TERMS MOST
# Each component has its own covariance of the random effects and its own residual variance.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(flexmix))
library(mvtnorm)  # FLXMRlmm needs it, and try() below would hide its absence
data <- read.csv(arguments[1])
terms <- as.formula(paste("~", arguments[2]))
formula <- as.formula(paste("y ~", arguments[2], "| domain"))
own <- do.call(rbind, lapply(split(data, data$domain), function(rows) {
  lm.fit(model.matrix(terms, rows), rows$y)$coefficients
}))
set.seed(0)
best <- c(count = NA, bic = Inf)
for (k in seq_len(as.integer(arguments[3]))) {
  start <- kmeans(scale(own), k, nstart = 20)$cluster[as.character(data$domain)]
  fit <- try(flexmix(formula, data, cluster = unname(start), model = FLXMRlmm(random = terms),
                     control = list(tolerance = 1e-5, minprior = 0.01)), silent = TRUE)
  if (inherits(fit, "try-error")) break
  # The domains, and not the rows, are the independent units.
  bic <- -2 * fit@logLik + fit@df * log(nrow(own))
  if (bic >= best["bic"]) break
  best <- c(count = fit@k, bic = bic)
}
cat(best["count"], "\n")
