# Simulates small data sets and writes them, with lme4's and lmerTest's answers, to lme4/.
# Run: Rscript tests/reference/make_lme4.R    (needs lme4, lmerTest and jsonlite)

suppressPackageStartupMessages(library(lmerTest))

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
output <- file.path(dirname(script), "lme4")
dir.create(output, showWarnings = FALSE)

# lme4's default tolerance is looser than the comparison's.
optimiser_control <- list(rhoend = 1e-10, maxfun = 1e5)

columns_of <- function(data, names) as.matrix(cbind(data, Intercept = 1)[names])

# Three subgroups of 12, 8 and 4 domains. `quiet` names the columns along which every domain's
# noise is removed: domains then differ less than chance would have it, which forces a boundary fit.
simulate_panel <- function(rows, heterogeneous, random, quiet, weighted) {
  subgroup <- sample(rep(1:3, c(12, 8, 4)))
  domain <- rep(1:24, sample(rows, 24, replace = TRUE))
  n <- length(domain)
  data <- data.frame(
    domain = sprintf("d%02d", domain), subgroup = LETTERS[subgroup[domain]],
    x1 = round(rnorm(n), 2), x2 = round(runif(n, 0, 20), 1), z1 = round(rnorm(n, 0.5), 2),
    z2 = round(rnorm(n), 2), c1 = round(rnorm(24), 2)[domain],
    w = if (weighted) round(runif(n, 0.2, 5), 1) else 1
  )
  noise <- rnorm(n, sd = 0.7 / sqrt(data$w))
  if (length(quiet)) {
    for (own in split(seq_len(n), domain)) {
      noise[own] <- qr.resid(qr(columns_of(data[own, ], quiet)), noise[own])
    }
  }
  alpha <- matrix(rnorm(3 * length(heterogeneous), sd = 3), 3)
  y <- noise + rowSums(columns_of(data, heterogeneous) * alpha[subgroup[domain], , drop = FALSE])
  shared <- rnorm(24, sd = 0.5) # correlates the random effects
  for (name in setdiff(random, quiet)) {
    y <- y + columns_of(data, name)[, 1] * (shared + rnorm(24, sd = 0.8))[domain]
  }
  data$y <- y
  data[sample(n), ]
}

# The global columns, then each subgroup's copy of the heterogeneous ones.
fixed_design <- function(data, global, heterogeneous) {
  blocks <- lapply(LETTERS[1:3], function(label) {
    block <- columns_of(data, heterogeneous) * (data$subgroup == label)
    colnames(block) <- sprintf("subgroup[%s]:%s", label, heterogeneous)
    block
  })
  do.call(cbind, c(list(columns_of(data, global)), blocks))
}

fit_by_formula <- function(data, random, cov_structure, reml) {
  terms <- if (cov_structure == "diagonal") random else paste(random, collapse = " + ")
  formula <- reformulate(c("0", "G", sprintf("(0 + %s | domain)", terms)), "y")
  data$Intercept <- 1
  control <- lmerControl("bobyqa", optCtrl = optimiser_control, check.conv.singular = "ignore")
  fit <- lmer(formula, data, REML = reml, weights = w, control = control)
  cov_re <- as.matrix(Matrix::bdiag(VarCorr(fit)))
  list(fit = fit, cov_re = cov_re, random_effects = as.matrix(ranef(fit)$domain[random]))
}

# No lmer formula ties variances together. So set up one scalar term with a level for each domain
# and column, and put the real random-effects design in its place.
fit_isotropic <- function(data, random, reml) {
  domain <- factor(data$domain)
  data$slot <- factor(rep_len(seq_len(nlevels(domain) * length(random)), nrow(data)))
  parts <- lFormula(y ~ 0 + G + (1 | slot), data, REML = reml, weights = w)
  parts$reTrms$Zt <- Matrix::KhatriRao(Matrix::fac2sparse(domain), t(columns_of(data, random)))
  deviance <- do.call(mkLmerDevfun, parts)
  optimum <- optimizeLmer(deviance, "bobyqa", control = optimiser_control)
  fit <- mkMerMod(environment(deviance), optimum, parts$reTrms, parts$fr)
  effects <- matrix(as.vector(getME(fit, "b")), ncol = length(random), byrow = TRUE)
  list(
    fit = lmerTest:::as_lmerModLT(fit, do.call(mkLmerDevfun, parts)),
    cov_re = diag(VarCorr(fit)$slot[1], length(random)), random_effects = effects
  )
}

mixed_answers <- function(data, random, cov_structure, reml, contrasts) {
  model <- if (cov_structure == "isotropic") {
    fit_isotropic(data, random, reml)
  } else {
    fit_by_formula(data, random, cov_structure, reml)
  }
  fit <- model$fit
  table <- coef(summary(fit))
  test <- contest(fit, contrasts)
  list(
    params = table[, "Estimate"], bse = table[, "Std. Error"], satterthwaite_df = table[, "df"],
    f_value = test[["F value"]], f_df_denom = test$DenDF, cov_re = model$cov_re,
    scale = sigma(fit)^2, llf = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    singular = isSingular(fit), random_effects = model$random_effects, fittedvalues = fitted(fit)
  )
}

# lme4 refuses a model without random terms, so these are lm's, with the criteria as lme4 counts.
least_squares_answers <- function(data, contrasts) {
  fit <- lm(y ~ 0 + G, data, weights = w)
  llf <- as.numeric(logLik(fit, REML = TRUE))
  n_parameters <- fit$rank + 1
  effect <- contrasts %*% coef(fit)
  wald <- crossprod(effect, solve(contrasts %*% vcov(fit) %*% t(contrasts), effect))
  list(
    params = coef(fit), bse = sqrt(diag(vcov(fit))),
    satterthwaite_df = rep(fit$df.residual, fit$rank), f_value = wald[1] / nrow(contrasts),
    f_df_denom = fit$df.residual, cov_re = list(), scale = sigma(fit)^2, llf = llf,
    aic = 2 * n_parameters - 2 * llf, bic = log(nrow(data)) * n_parameters - 2 * llf,
    singular = FALSE, random_effects = list(), fittedvalues = fitted(fit)
  )
}

write_case <- function(name, seed, formula = "y ~ x1 + x2 | z1", global = c("x1", "x2"),
                       heterogeneous = c("Intercept", "z1"), random = heterogeneous,
                       cov_structure = "unstructured", reml = TRUE, rows = 4:10,
                       weighted = FALSE, quiet = NULL) {
  set.seed(seed)
  data <- simulate_panel(rows, heterogeneous, random, quiet, weighted)
  data$y <- round(data$y + drop(columns_of(data, global) %*% runif(length(global), -1, 1)), 3)
  used <- setdiff(c(global, heterogeneous, random, if (weighted) "w"), "Intercept")
  write.csv(
    data[c("y", used, "domain", "subgroup")], file.path(output, paste0(name, ".csv")),
    row.names = FALSE, quote = FALSE
  )

  data$G <- fixed_design(data, global, heterogeneous)
  # The F test: the first global coefficient is zero, and the last heterogeneous one is common.
  unit <- diag(ncol(data$G))
  last <- length(global) + length(heterogeneous) * 1:3
  contrasts <- rbind(unit[1, ], unit[last[c(1, 1)], ] - unit[last[2:3], ])
  expected <- if (length(random)) {
    mixed_answers(data, random, cov_structure, reml, contrasts)
  } else {
    least_squares_answers(data, contrasts)
  }
  stopifnot(expected$singular == !is.null(quiet))

  options <- list(groups = "domain", subgroups = "subgroup", reml = reml)
  if (length(random)) options$cov_structure <- cov_structure
  if (weighted) options$weights <- "w"
  case <- list(
    software = sprintf(
      "R %s, lme4 %s, lmerTest %s", getRversion(), packageVersion("lme4"),
      packageVersion("lmerTest")
    ),
    formula = formula, options = options, param_names = colnames(data$G),
    random_names = I(as.character(random)), contrasts = contrasts,
    expected = lapply(expected, unname)
  )
  jsonlite::write_json(
    case, file.path(output, paste0(name, ".json")),
    auto_unbox = TRUE, digits = I(10), pretty = TRUE
  )
}

write_case("unstructured_reml", 1)
write_case("unstructured_ml", 2, reml = FALSE)
write_case(
  "diagonal", 3, "y ~ x1 | z1 + z2",
  global = "x1", heterogeneous = c("Intercept", "z1", "z2"), cov_structure = "diagonal"
)
write_case(
  "isotropic", 4, "y ~ 0 + x1 + x2 | 0 + z1 + z2",
  heterogeneous = c("z1", "z2"), cov_structure = "isotropic"
)
write_case("weights_reml", 5, weighted = TRUE)
write_case("weights_ml", 6, weighted = TRUE, reml = FALSE, cov_structure = "diagonal")
write_case(
  "boundary_zero_variance", 7, "y ~ x1 + x2",
  heterogeneous = "Intercept", quiet = "Intercept"
)
write_case("boundary_rank_one", 8, quiet = "z1")
write_case("one_row_domains", 19, rows = c(1, 1, 2, 6, 12))
write_case("domain_constant_covariate", 10, "y ~ c1 + x1 | z1", global = c("c1", "x1"))
write_case("fewer_random_terms", 11, "y ~ x1 + x2 | z1 | 1", random = "Intercept")
write_case(
  "more_random_terms", 12, "y ~ x1 + x2 | z1 | x1 + z1",
  random = c("Intercept", "x1", "z1")
)
write_case("other_random_terms", 13, "y ~ x1 + x2 | z1 | 0 + z2", random = "z2")
write_case("no_random_terms", 14, "y ~ x1 + x2 | z1 | 0", random = character())
