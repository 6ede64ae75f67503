# Time one peer on a CSV file: Rscript peers.R PEER FILE FORMULA [COUNT RANDOM]
# Prints the seconds from formula to standard errors, and then flexmix's labels or nlme's rho.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
suppressMessages(library(peer, character.only = TRUE))
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
set.seed(0)
started <- proc.time()[["elapsed"]]
if (peer == "lme4") {
  errors <- sqrt(diag(vcov(lmer(formula, data))))
  labels <- NULL
} else if (peer == "nlme") {
  fit <- lme(formula, data, ~ z1 + z2 | domain, corAR1(form = ~ t | domain))
  labels <- coef(fit$modelStruct$corStruct, unconstrained = FALSE)
} else {
  random <- as.formula(arguments[5])
  model <- FLXMRlmm(random = random, varFix = c(Random = TRUE, Residual = TRUE))
  fit <- flexmix(formula, data, k = as.integer(arguments[4]), model = model)
  labels <- clusters(fit)[!duplicated(data$domain)]
}
cat(proc.time()[["elapsed"]] - started, labels, "\n")
