"""`abut.InferenceSession` beside ONNX Runtime's own class, and ONNX models in memory."""

import abut
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, parse, save

WEIGHTS = floats(4, 3)


def model():
    made = parse(
        """g (float[batch,4] x, int64[1] n) => (float[batch,3] y, int64[1] twice) {
          y = MatMul(x, w)
          twice = Add(n, n) }""",
        w=WEIGHTS,
    )
    made.producer_name, made.doc_string = "maker", "about"
    onnx.helper.set_model_props(made, {"labels": "a\nb"})
    return made


def test_a_model_in_memory_compiles():
    x, n = floats(2, 4), np.array([2])
    for source in (model(), model().SerializeToString()):
        assert_close(abut.compile(source)(x, n), x @ WEIGHTS, 2 * n)


def test_a_model_in_memory_has_no_folder_for_external_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    with pytest.raises(abut.Error, match=r"'w\.bin' .* give its path"):
        abut.compile((tmp_path / "m.onnx").read_bytes())


@pytest.mark.peers
@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_session_answers_as_onnx_runtime_does(as_bytes, tmp_path):
    import onnxruntime

    path, options = save(tmp_path, model()).rename(tmp_path / "m.bin"), onnxruntime.SessionOptions()
    options.intra_op_num_threads, source = 1, path.read_bytes() if as_bytes else path
    kinds = abut.InferenceSession, onnxruntime.InferenceSession
    sessions = [kind(source, options, providers=["CPUExecutionProvider"]) for kind in kinds]

    def described(session):
        meta, ports = session.get_modelmeta(), [*session.get_inputs(), *session.get_outputs()]
        facts = {name: getattr(meta, name) for name in vars(sessions[0].get_modelmeta())}
        providers = session.get_providers(), session.get_provider_options()
        return [(each.name, each.type, each.shape) for each in ports], facts, providers

    assert described(sessions[0]) == described(sessions[1])
    feed = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(floats(5, 4)), "n": [4]}
    for names in (None, [], ["twice", "y"], ["y"]):
        ours, theirs = (each.run(names, feed, onnxruntime.RunOptions()) for each in sessions)
        assert isinstance(ours, list)
        assert_close(tuple(ours), *theirs)
    with pytest.raises(abut.Error, match="unknown output 'z'"):
        sessions[0].run(["z"], feed)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        sessions[0].set_providers([("CUDAExecutionProvider", {}), "CPUExecutionProvider"])


@pytest.mark.peers
def test_options_that_would_change_the_results_are_refused_by_name():
    import onnxruntime

    other = onnxruntime.OrtValue.ortvalue_from_numpy(WEIGHTS + 1)
    changes = {
        "add_initializer": lambda o: o.add_initializer("w", other),
        "add_external_initializers": lambda o: o.add_external_initializers(["w"], [other]),
        "denormal": lambda o: o.add_session_config_entry("session.set_denormal_as_zero", "1"),
        "enable_profiling": lambda o: setattr(o, "enable_profiling", True),
    }
    for name, change in changes.items():
        change(options := onnxruntime.SessionOptions())
        with pytest.raises(abut.Error, match=name):
            abut.InferenceSession(model().SerializeToString(), options)


@pytest.mark.peers
def test_a_binding_can_be_made_but_not_run():
    import onnxruntime

    session = abut.InferenceSession(model().SerializeToString())
    binding = onnxruntime.IOBinding(session)
    with pytest.raises(abut.Error, match="no io_binding"):
        session.run_with_iobinding(binding)
