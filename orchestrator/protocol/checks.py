"""One line of `doctor`'s report."""

from __future__ import annotations

from typing import Literal, TypedDict

from orchestrator.protocol.errors import OrchestratorError


class Check(TypedDict):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None


def ok(name: str, detail: str) -> Check:
    return Check(name=name, status="ok", detail=detail, fix=None)


def skipped(name: str, detail: str) -> Check:
    return Check(name=name, status="skipped", detail=detail, fix=None)


def warning(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, status="warning", detail=detail, fix=fix)


def failed(name: str, detail: str, fix: str) -> Check:
    return Check(name=name, status="failed", detail=detail, fix=fix)


def failed_with(name: str, error: OrchestratorError) -> Check:
    return failed(name, error.message, error.hint)
