# Writes values.json: mclust's results for the prior, noise, known labels and the tools after a fit.
# Run it from this folder.
suppressMessages(library(mclust))
read <- function(name) read.csv(file.path("../../../../datasets", paste0(name, ".csv")))
iris <- read("iris"); faithful <- as.matrix(read("faithful"))
penguins <- read("penguins"); penguins <- penguins[!is.na(penguins$bill_len), ]
sizes <- c("bill_len", "bill_dep", "flipper_len")
exact <- emControl(tol = c(1e-13, 1e-13), itmax = c(1e5, 1e5))
families <- function(x) if (NCOL(x) == 1) c("E", "V") else mclust.options("emModelNames")
each <- function(names, f) Filter(Negate(is.null), sapply(names, f, simplify = FALSE))

starts <- list(
  iris = list(as.matrix(iris[1:4]), rep(1:3, each = 50)),
  faithful = list(faithful, 1 + (faithful[, 1] > 3)),
  penguins = list(as.matrix(penguins[sizes]), as.integer(factor(penguins$species))),
  waiting = list(faithful[, 2], 1 + (faithful[, 1] > 3))
)
em <- function(noise, prior) lapply(starts, function(s) each(families(s[[1]]), function(m) {
  x <- s[[1]]; z <- unmap(s[[2]]); k <- ncol(z)
  if (prior && m %in% c("VEE", "EVE", "VVE", "EVV")) return(NULL)
  fit <- me(x, m, if (noise) cbind(0.9 * z, 0.1) else z, control = exact,
            prior = if (prior) priorControl(), Vinv = if (noise) hypvol(x, TRUE))
  list(loglik = fit$loglik, shares = fit$parameters$pro,
       bic = bic(m, fit$loglik, NROW(x), NCOL(x), k, noise = noise))
}))
one <- lapply(starts, function(s) as.list(na.omit(
  mclustBIC(s[[1]], G = 1, prior = priorControl(), verbose = FALSE)[1, ])))
wide <- mvn("XXX", as.matrix(iris[c(6, 51, 101), 1:4]), prior = priorControl())

set.seed(0)
scatter <- round(cbind(runif(100, 1, 6), runif(100, 35, 105)), 3)
outliers <- Mclust(rbind(faithful, scatter), verbose = FALSE, control = emControl(tol = 1e-9),
                   initialization = list(noise = rep(c(FALSE, TRUE), c(272, 100))))

shown <- c(1, 69, 71, 84, 120, 134)
describe <- function(fit) list(
  families = unname(sapply(fit$models, `[[`, "modelName")),
  sizes = unname(sapply(fit$models, `[[`, "G")), loglik = fit$loglik, df = fit$df,
  probabilities = unname(predict(fit)$z[shown, ]), error = summary(fit)$ce,
  brier = summary(fit)$brier)
labelled <- list(iris = list(iris[1:4], iris$Species),
                 penguins = list(penguins[sizes], penguins$species),
                 petal = list(iris[, 3], iris$Species))
edda <- lapply(labelled, function(s) each(c(families(s[[1]]), "best"), function(m) describe(
  MclustDA(s[[1]], s[[2]], modelNames = if (m != "best") m, modelType = "EDDA",
           control = exact, verbose = FALSE))))
own <- lapply(labelled, function(s) describe(
  MclustDA(s[[1]], s[[2]], G = 1:2, control = emControl(tol = 1e-10), verbose = FALSE)))
quadratic <- MclustDA(iris[1:4], iris$Species, modelNames = "VVV", modelType = "EDDA")
left_out <- cvMclustDA(quadratic, nfold = 150, verbose = FALSE)
some <- replace(iris$Species, seq_len(150) %% 5 != 0, NA)
semi <- each(families(iris[1:4]), function(m) {
  fit <- MclustSSC(iris[1:4], some, modelNames = m, control = emControl(tol = 1e-9), verbose = FALSE)
  list(loglik = fit$loglik, bic = fit$bic)
})

five <- Mclust(faithful, G = 5, modelNames = "EEE", verbose = FALSE, control = exact)
combined <- clustCombi(five)
directions <- function(lambda) with(MclustDR(quadratic, lambda = lambda),
                                    list(values = evalues[1:numdir], basis = unname(basis)))
density <- densityMclust(faithful[, 2], G = 2, modelNames = "V", control = exact, plot = FALSE,
                         verbose = FALSE)
at <- c(45, 55, 70, 80, 95)

jsonlite::write_json(list(
  version = format(packageVersion("mclust")),
  prior = em(FALSE, TRUE), noise = em(TRUE, FALSE), noise_and_prior = em(TRUE, TRUE),
  prior_one = one, prior_wide = wide$parameters$variance$Sigma,
  outliers = list(scatter = scatter, family = outliers$modelName, size = outliers$G,
                  bic = outliers$bic, noise = sum(outliers$classification == 0)),
  shown = shown - 1, edda = edda, per_class = own, semi = semi,
  left_out = left_out[c("ce", "brier")],
  merging = list(start = five$classification, loglik = five$loglik,
                 entropy = sapply(combined$combiz, function(z) -sum(z * log(pmax(z, 1e-300)))),
                 sizes = lapply(combined$classification, function(l) I(sort(tabulate(l)))),
                 elbow = clustCombiOptim(combined)$numClusters.combi),
  projection = list(means = directions(1), both = directions(0.5)),
  distribution = list(at = at, cdf = cdfMclust(density, at)$y,
                      quantiles = quantileMclust(density, c(0.05, 0.5, 0.95)))
), "values.json", digits = 10, auto_unbox = TRUE)
