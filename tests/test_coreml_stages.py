"""Pipelines: suppression against a plain loop, and the other stages against what trained them."""

import coremltools as ct
import numpy as np
import pytest
import xgboost
from builders import needs
from coreml_builders import detector, network, noise, pipeline, suppression
from coremltools.models.datatypes import Array
from coremltools.models.nearest_neighbors import KNearestNeighborsClassifierBuilder
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import layerscope as ls

ROWS, UNSEEN = noise(90, 4).astype(float), noise(12, 4).astype(float)
TARGET = ROWS @ [1, -2, 0.5, 0] + noise(90) / 3
CLASSES = {2: np.where(TARGET > 0, "yes", "no"), 3: np.digitize(TARGET, [-1, 1]) * 10}


def suppressed_by_hand(boxes, scores, most_overlap, least_score, per_class=False):
    def overlap(a, b):
        low, high = (np.array([box[:2] + side * box[2:] / 2 for box in (a, b)]) for side in (-1, 1))
        shared = (high.min(0) - low.max(0)).clip(0).prod()
        return shared / (a[2:].prod() + b[2:].prod() - shared)

    kept = []
    for row in np.argsort(-scores.max(1), kind="stable"):
        rivals = [k for k in kept if not per_class or scores[k].argmax() == scores[row].argmax()]
        apart = all(overlap(boxes[row], boxes[rival]) <= most_overlap for rival in rivals)
        kept += [row] * bool(apart and scores[row].max() >= least_score)
    return kept


def candidates(seed):
    random = np.random.default_rng(seed)
    return {"scores": random.random((40, 3)), "boxes": random.uniform(0.2, 0.6, (40, 4))}


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    "limits", [{}, {"iouThreshold": 0.2}, {"confidenceThreshold": 0.9}, {"confidenceThreshold": 2}]
)
def test_suppression(per_class, limits):
    stage = suppression(40, ["ant", "bee", "cat"], per_class)
    model = ls.load(pipeline(stage, numbers=["iouThreshold", "confidenceThreshold"]))
    overlap, least = limits.get("iouThreshold", 0.45), limits.get("confidenceThreshold", 0.6)
    for given in map(candidates, range(5)):
        rows = suppressed_by_hand(given["boxes"], given["scores"], overlap, least, per_class)
        out = model.predict(given | limits)
        for kept, whole in (("confidence", "scores"), ("coordinates", "boxes")):
            assert out[kept].shape == given[whole][rows].shape
            assert_allclose(out[kept], given[whole][rows])


@pytest.mark.parametrize(("least", "most"), [(30, 35), (0, 2)])
def test_suppression_gives_as_many_rows_as_it_declares(least, most):
    given = candidates(0)
    rows = suppressed_by_hand(given["boxes"], given["scores"], 0.45, 0.6)
    assert 2 < len(rows) < 30
    boxes = ls.load(suppression(40, "abc", rows=(least, most))).predict(given)["coordinates"]
    assert_allclose(boxes, np.r_[given["boxes"][rows], np.zeros((30, 4))][: least or most])


def test_scores_with_their_boxes_last_fail_at_the_suppression_stage(photo_path):
    model = ls.load(detector(permuted=False))
    with pytest.raises(ls.ModelError, match="must be N×3") as raised:
        model.predict(photo_path)
    trace = model.trace(photo_path)
    assert (raised.value.finding.node, trace.failure.node) == ("model1", "model1")
    assert "Permute" in trace.failure.fix
    assert [n for n in trace["scores"].shape if n > 1] == [3, 16]
    assert trace["boxes"].shape == (16, 4)


def test_stages_run_alone_and_add_up_to_the_pipeline(photo_path):
    model = ls.load(detector())
    head, suppress = model.stages
    whole = model.predict(photo_path)["coordinates"]
    assert len(whole)
    assert_allclose(suppress.predict(dict(head.predict(photo_path)))["coordinates"], whole)
    with pytest.raises(KeyError, match="only `model0` and `model1`"):
        model.stage("model2")


def test_nested_stages_may_reuse_names():
    def stage(takes, factor):
        net = network({takes: (2,)}, {"y": (2,)})
        net.add_activation("scale", "LINEAR", takes, "t", [factor, 0])
        net.add_activation("shift", "LINEAR", "t", "y", [1, 1])
        return net.spec

    inner = pipeline(stage("x", 2), stage("y", 3))
    model = ls.load(pipeline(inner, stage("y", 5), names=["inner", "last"]))
    trace = model.trace([1.0, 2])
    assert model.predict([1.0, 2])["y"].tolist() == trace["y"].values == [51, 81]
    assert [trace[f"{at}/t"].max for at in ("inner/model0", "inner/model1", "last")] == [4, 15, 80]
    assert model.stage("inner/model1").predict([1.0, 2])["y"].tolist() == [4, 7]
    assert {node.op for node in model.nodes} == {"pipeline", "neuralNetwork", "activation"}


def predictions(converted, name, rows=UNSEEN):
    model = ls.load(converted)
    assert model.trace(rows[0]).failure is None
    return [model.predict(row)[name] for row in rows]


@pytest.mark.parametrize(
    "regressor",
    [
        linear_model.Ridge(),
        tree.DecisionTreeRegressor(random_state=0),
        ensemble.RandomForestRegressor(5, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0),
        *(svm.SVR(kernel=kernel, gamma=0.2) for kernel in ("linear", "rbf", "poly", "sigmoid")),
        make_pipeline(preprocessing.StandardScaler(), linear_model.LinearRegression()),
        *(make_pipeline(preprocessing.Normalizer(n), svm.NuSVR()) for n in ("l1", "l2", "max")),
    ],
    ids=str,
)
def test_scikit_learn_regressors(regressor):
    converted = ct.converters.sklearn.convert(regressor.fit(ROWS, TARGET), [("x", Array(4))], "y")
    assert_allclose(predictions(converted, "y"), regressor.predict(UNSEEN), atol=1e-6)


@pytest.mark.parametrize("count", CLASSES)
@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.LogisticRegression(multi_class="ovr"),
        svm.LinearSVC(),
        tree.DecisionTreeClassifier(max_depth=3, random_state=0),
        ensemble.RandomForestClassifier(5, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0),
        svm.SVC(),
        svm.SVC(probability=True, random_state=0),
    ],
    ids=str,
)
def test_scikit_learn_classifiers(classifier, count):
    converted = ct.converters.sklearn.convert(classifier.fit(ROWS, CLASSES[count]), "x", "y")
    labels = classifier.predict(UNSEEN)
    if hasattr(classifier, "predict_proba"):
        chances, tables = (
            classifier.predict_proba(UNSEEN),
            predictions(converted, "classProbability"),
        )
        labels = classifier.classes_[chances.argmax(1)]
        # libsvm solves for its probabilities only roughly.
        tolerance = 5e-3 if isinstance(classifier, svm.SVC) else 1e-6
        found = [[table[label] for label in classifier.classes_] for table in tables]
        if isinstance(classifier, ensemble.RandomForestClassifier) and count > 2:
            chances *= len(classifier)  # The converter writes a sum over the trees, not a mean.
        assert_allclose(found, chances, atol=tolerance)
    assert predictions(converted, "y") == labels.tolist()


def test_imputer_and_one_hot_encoder():
    rows = np.random.default_rng(0).integers(0, 3, (20, 2)).astype(float)
    encoder = preprocessing.OneHotEncoder(sparse_output=False).fit(rows)
    encoded = predictions(ct.converters.sklearn.convert(encoder, "x", "y"), "y", rows)
    assert_allclose(encoded, encoder.transform(rows))
    holed = np.where(UNSEEN > 0.5, np.nan, UNSEEN)
    imputer = SimpleImputer().fit(holed)
    filled = predictions(ct.converters.sklearn.convert(imputer, "x", "y"), "y", holed)
    assert_allclose(filled, imputer.transform(holed))


def test_a_dictionary_of_words_goes_in_and_a_label_comes_out():
    texts = [{"good": 2, "film": 1}, {"bad": 1, "film": 1}, {"good": 1}, {"bad": 2, "plot": 1}]
    steps = make_pipeline(DictVectorizer(), linear_model.LogisticRegression(multi_class="ovr"))
    model = ls.load(ct.converters.sklearn.convert(steps.fit(texts, list("+-+-")), "words", "mood"))
    text = {"plot": 1, "good": 3, "unheard": 1}
    out = model.predict({"words": text})
    assert out["mood"] == "+"
    assert out["classProbability"]["+"] == pytest.approx(steps.predict_proba([text])[0, 0])
    assert model.trace({"words": text})["classProbability"].numpy() == out["classProbability"]


@pytest.mark.parametrize("count", [0, 3])
@needs("coremltools", "9.0")
def test_xgboost_with_missing_values(count):
    names = list("abcd")
    rows, unseen = (np.where(abs(x) < 0.2, np.nan, x) for x in (ROWS, UNSEEN))
    task = {"objective": "multi:softprob", "num_class": 3} if count else {}
    data = xgboost.DMatrix(rows, CLASSES[3] // 10 if count else TARGET, feature_names=names)
    booster = xgboost.train({"base_score": 0.5, "max_depth": 3} | task, data, 6)
    mode = {"mode": "classifier", "n_classes": 3} if count else {}
    model = ls.load(ct.converters.xgboost.convert(booster, names, "y", **mode))
    outs = [model.predict(dict(zip(names, row.tolist(), strict=True))) for row in unseen]
    found = [list(out["classProbability"].values()) if count else out["y"] for out in outs]
    assert_allclose(found, booster.predict(xgboost.DMatrix(unseen, feature_names=names)), atol=1e-5)


def test_nearest_neighbours():
    builder = KNearestNeighborsClassifierBuilder("x", "y", 4, "none", number_of_neighbors=5)
    builder.add_samples(ROWS.tolist(), CLASSES[2].tolist())
    expected = KNeighborsClassifier(5).fit(ROWS, CLASSES[2]).predict(UNSEEN)
    assert predictions(builder.spec, "y") == expected.tolist()
