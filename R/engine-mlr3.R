register_mlr3 <- function(...) {
  for (type in c("classif", "regr")) {
    mlr3::mlr_learners$add(paste0(type, ".ggml"), learner_class(type))
  }
  mlr3 <- asNamespace("mlr3")
  registerS3method("marshal_model", "kiln_tabular_fit", marshal_fit, mlr3)
  registerS3method("unmarshal_model", "kiln_tabular_fit_marshaled", unmarshal_fit, mlr3)
}

marshal_fit <- function(model, inplace = FALSE, ...) {
  model$model <- ggml_marshal_model(model$model)
  structure(
    list(marshaled = model, packages = "kiln"),
    class = c("kiln_tabular_fit_marshaled", "marshaled")
  )
}

unmarshal_fit <- function(model, inplace = FALSE, ...) {
  fit <- model$marshaled
  fit$model <- ggml_unmarshal_model(fit$model)
  fit
}

learner_parameters <- function() {
  tuned_epochs <- paradox::p_int(
    1L,
    tags = c("train", "internal_tuning"),
    disable_in_tune = list(patience = NULL),
    aggr = function(x) as.integer(ceiling(mean(unlist(x)))),
    in_tune_fn = function(domain, param_vals) domain$upper
  )
  paradox::ps(
    hidden_layers = paradox::p_uty(default = c(128L, 64L), tags = "train"),
    epochs = tuned_epochs,
    batch_size = paradox::p_int(1L, default = 32L, tags = "train"),
    dropout = paradox::p_dbl(0, 1, default = 0.2, tags = "train"),
    activation = paradox::p_fct(unique(activations), default = "relu", tags = "train"),
    optimizer = paradox::p_fct(optimizers, default = "adam", tags = "train"),
    learning_rate = paradox::p_dbl(0, default = 0.001, tags = "train"),
    penalty = paradox::p_dbl(0, default = 0, tags = "train"),
    max_grad_norm = paradox::p_dbl(0, default = Inf, tags = "train"),
    validation_split = paradox::p_dbl(0, 1, default = 0, tags = "train"),
    patience = paradox::p_int(1L, special_vals = list(NULL), tags = "train"),
    verbose = paradox::p_int(0L, 2L, default = 0L, tags = "train"),
    backend = paradox::p_uty(default = "auto", tags = "train"),
    precision = paradox::p_fct(precisions, default = "f32", tags = "train"),
    callbacks = paradox::p_uty(default = list(), tags = "train"),
    seed = paradox::p_int(special_vals = list(NULL), tags = "train")
  )
}

task_predictors <- function(task) as.data.frame(task$data(cols = task$feature_names))

train_learner <- function(learner, task, weights) {
  pars <- learner$param_set$get_values(tags = "train")
  given <- list(x = task_predictors(task), y = task$truth(), weights = weights)
  held <- if (!is.null(learner$validate)) task$internal_valid_task
  if (!is.null(held)) {
    given$validation_data <- list(task_predictors(held), held$truth())
  }
  if (!is.null(learner$model_fn)) {
    given$model_fn <- function(n_features, n_out) learner$model_fn(task, n_features, n_out, pars)
  }
  if (!is.null(learner$training_fn)) {
    given$training_fn <- function(model, x, y) learner$training_fn(model, x, y, pars)
  }
  # By name, so that an error's call does not spell out the data.
  given <- c(given, pars)
  eval(as.call(c(quote(kiln_mlp), sapply(names(given), as.name))), given, topenv())
}

learner_prediction <- function(learner, task) {
  scores <- tabular_scores(learner$model, task_predictors(task))
  if (learner$task_type == "regr") {
    return(list(response = scores[, 1L]))
  }
  colnames(scores) <- levels <- learner$model$class_names
  c(
    list(response = most_probable(scores, levels)),
    if (learner$predict_type == "prob") list(prob = scores)
  )
}

validation_scores <- function(model) {
  epoch <- model$best_epoch %||% length(model$history$epochs)
  scores <- list(loss = model$history$val_loss[epoch], accuracy = model$history$val_accuracy[epoch])
  scores[!is.na(scores)]
}

with_functions <- function(hash, learner) {
  rlang::hash(list(hash, lapply(c(learner$model_fn, learner$training_fn), deparse)))
}

# R6 provides these to each method.
utils::globalVariables(c("self", "private", "super"))

learner_class <- function(task_type) {
  classifies <- task_type == "classif"
  R6::R6Class(
    if (classifies) "LearnerClassifGGML" else "LearnerRegrGGML",
    inherit = if (classifies) mlr3::LearnerClassif else mlr3::LearnerRegr,
    public = list(
      model_fn = NULL,
      training_fn = NULL,
      initialize = function() {
        super$initialize(
          id = paste0(task_type, ".ggml"),
          param_set = learner_parameters(),
          predict_types = c("response", if (classifies) "prob"),
          feature_types = c(
            "logical", "integer", "numeric", "character", "factor", "ordered", "POSIXct", "Date"
          ),
          properties = c(
            "weights", "validation", "internal_tuning", "marshal",
            if (classifies) c("twoclass", "multiclass")
          ),
          packages = "kiln",
          label = "Neural network",
          man = "kiln::kiln_mlp"
        )
      },
      marshal = function(...) mlr3::learner_marshal(.learner = self, ...),
      unmarshal = function(...) mlr3::learner_unmarshal(.learner = self, ...)
    ),
    active = list(
      # mlr3 takes learners with equal hashes for the same, so these cover the two functions.
      hash = function() with_functions(super$hash, self),
      phash = function() with_functions(super$phash, self),
      marshaled = function() mlr3::learner_marshaled(self),
      internal_valid_scores = function() self$state$internal_valid_scores,
      internal_tuned_values = function() self$state$internal_tuned_values,
      validate = function(rhs) {
        if (!missing(rhs)) {
          private$.validate <- mlr3::assert_validate(rhs)
        }
        private$.validate
      }
    ),
    private = list(
      .validate = NULL,
      .train = function(task) train_learner(self, task, private$.get_weights(task)),
      .predict = function(task) learner_prediction(self, task),
      .extract_internal_valid_scores = function() validation_scores(self$model$model),
      .extract_internal_tuned_values = function() {
        best <- self$model$model$best_epoch
        if (is.null(best)) stats::setNames(list(), character()) else list(epochs = best)
      }
    )
  )
}
