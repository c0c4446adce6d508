"""The algorithm of each op, written once in the array language.

A rule of ONNX, PyTorch or StableHLO decodes its attributes and calls one of these.
"""
