# Time one peer on a CSV file: Rscript peers.R PEER FILE FORMULA [FAMILY] [COUNT TERMS]
# TERMS are flexmix's random ones, or with a family those that its classes share.
# Prints the seconds from formula to standard errors, and then flexmix's labels, nlme's rho or the
# first slope.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
suppressMessages(library(peer, character.only = TRUE))
data <- read.csv(arguments[2], stringsAsFactors = TRUE)
formula <- as.formula(arguments[3])
set.seed(0)
started <- proc.time()[["elapsed"]]
family <- arguments[4]
has_family <- family %in% c("binomial", "poisson", "nbinom2")
if (peer %in% c("lme4", "glmmTMB")) {
  table <- if (peer == "glmmTMB") {
    coef(summary(glmmTMB(formula, data, get(family))))$cond
  } else if (has_family) {
    coef(summary(glmer(formula, data, get(family), nAGQ = 9)))
  } else {
    coef(summary(lmer(formula, data)))
  }
  labels <- table[2, "Estimate"]
} else if (has_family) {
  model <- FLXMRglmfix(family = family, fixed = as.formula(arguments[6]))
  count <- as.integer(arguments[5])
  fit <- stepFlexmix(formula, data = data, k = count, model = model, nrep = 5, verbose = FALSE)
  labels <- clusters(fit)[!duplicated(data$domain)]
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
