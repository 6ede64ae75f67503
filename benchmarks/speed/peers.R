# Time one peer on a CSV file: Rscript peers.R PEER FILE FORMULA [binomial] [COUNT TERMS]
# TERMS are flexmix's random ones, or under binomial those that its classes share.
# Prints the seconds from formula to standard errors, and then flexmix's labels or nlme's rho.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
suppressMessages(library(peer, character.only = TRUE))
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
set.seed(0)
started <- proc.time()[["elapsed"]]
is_binary <- identical(arguments[4], "binomial")
if (peer == "lme4" && is_binary) {
  errors <- sqrt(diag(vcov(glmer(formula, data, binomial, nAGQ = 9))))
  labels <- NULL
} else if (is_binary) {
  model <- FLXMRglmfix(family = "binomial", fixed = as.formula(arguments[6]))
  count <- as.integer(arguments[5])
  fit <- stepFlexmix(formula, data = data, k = count, model = model, nrep = 5, verbose = FALSE)
  labels <- clusters(fit)[!duplicated(data$domain)]
} else if (peer == "lme4") {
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
