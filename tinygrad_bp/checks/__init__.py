"""Gradients against finite differences, and hand-derived gradients against the engine."""

from tinygrad_bp.checks.audit_report import AuditReport
from tinygrad_bp.checks.auditing import audit
from tinygrad_bp.checks.gradient import GradientReport, check_gradient

__all__ = ["AuditReport", "GradientReport", "audit", "check_gradient"]
