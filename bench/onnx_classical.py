"""Exports scikit-learn, XGBoost and LightGBM models, and records what ONNX Runtime gives for them.

Usage: python bench/onnx_classical.py FOLDER; Rscript tests/onnx/run-cases.R FOLDER
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import cluster, decomposition, ensemble, impute, linear_model, naive_bayes, neighbors
from sklearn import neural_network, pipeline, preprocessing, svm

sys.path.append(str(Path(__file__).parents[1] / "tests/onnx"))
from case_file import CaseFile, runtime_outputs  # noqa: E402

random = np.random.default_rng(0)
x, new_x = random.standard_normal((2, 300, 6), "f4")
holed, new_holed = (np.where(random.random(x.shape) < 0.1, np.nan, values) for values in (x, new_x))
y = x[:, 0] * x[:, 1] + x[:, 2]
TARGETS = {"binary": (y > 0).astype(int), "three": np.digitize(y, [-0.5, 0.5])}

Export = tuple[str, onnx.ModelProto, np.ndarray]


def from_scikit_learn() -> Iterator[Export]:
    def fitted(name: str, model: object, target: np.ndarray | None, old: np.ndarray = x, new: np.ndarray = new_x) -> Export:
        return name, skl2onnx.to_onnx(model.fit(old, target), old[:1], target_opset={"": 18, "ai.onnx.ml": 3}), new

    for kind, labels in (TARGETS | {"named": np.array(["a", "b", "c"])[TARGETS["three"]]}).items():
        classifiers = [
            *(linear_model.LogisticRegression(), linear_model.RidgeClassifier(), svm.LinearSVC(), naive_bayes.GaussianNB()),
            *(svm.SVC(), svm.SVC(kernel="poly", probability=True), svm.NuSVC(kernel="sigmoid"), neighbors.KNeighborsClassifier()),
            *(ensemble.RandomForestClassifier(11), ensemble.GradientBoostingClassifier(), ensemble.AdaBoostClassifier()),
            neural_network.MLPClassifier(),
        ]
        yield from (fitted(f"{type(model).__name__}_{i}_{kind}", model, labels) for i, model in enumerate(classifiers))
    others = [
        *(linear_model.Ridge(), svm.SVR(), svm.LinearSVR(), svm.OneClassSVM(), ensemble.ExtraTreesRegressor(20)),
        *(ensemble.GradientBoostingRegressor(), ensemble.IsolationForest(n_estimators=5), cluster.KMeans(3), decomposition.PCA(3)),
        *(preprocessing.Normalizer(), preprocessing.Binarizer(), preprocessing.PolynomialFeatures(), preprocessing.KBinsDiscretizer(encode="onehot-dense")),
    ]
    yield from (fitted(type(model).__name__, model, y) for model in others)
    yield fitted("imputed", pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), y, holed, new_holed)
    words = random.choice(["red", "green", "blue", "Grey"], (2, 50, 3)).astype(object)
    yield fitted("one_hot", preprocessing.OneHotEncoder(sparse_output=False), None, *words)
    yield fitted("ordinal", preprocessing.OrdinalEncoder(), None, *words)


def from_boosters() -> Iterator[Export]:
    ports = [("X", FloatTensorType([None, 6]))]
    for kind, target in (TARGETS | {"numeric": y}).items():
        job = "Regressor" if kind == "numeric" else "Classifier"
        boosted = getattr(xgboost, f"XGB{job}")(n_estimators=30).fit(holed, target)
        yield f"xgboost_{kind}", onnxmltools.convert_xgboost(boosted, initial_types=ports), new_holed
        light = getattr(lightgbm, f"LGBM{job}")(n_estimators=30, verbose=-1).fit(holed, target)
        yield f"lightgbm_{kind}", onnxmltools.convert_lightgbm(light, initial_types=ports), new_holed


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.random.seed(0)
    with CaseFile(Path(sys.argv[1])) as cases:
        for name, model, rows in (*from_scikit_learn(), *from_boosters()):
            cases.add(name, model, {"X": rows}, runtime_outputs(model, {"X": rows}), "norm_within(1e-4)")
