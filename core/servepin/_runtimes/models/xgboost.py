"""XGBoost. It never runs wider than its caller's OpenMP count, so it needs no pool of its own."""

from __future__ import annotations

import json
from typing import Any

from ..common.model_calls import OpenMPRuntime, gpu_of_device, model_call


class XGBoost(OpenMPRuntime):
    module = "xgboost"
    title = "XGBoost"
    mapped_files = ("libxgboost",)

    def mark_requests(self, module: Any) -> None:
        booster = module.Booster  # the scikit-learn classes predict through it too
        for name in ("predict", "inplace_predict"):
            setattr(booster, name, model_call(self.title, getattr(booster, name), _gpu_of))


def _gpu_of(booster: Any) -> str | None:
    return gpu_of_device(
        json.loads(booster.save_config())["learner"]["generic_param"].get("device")
    )
