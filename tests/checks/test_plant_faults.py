import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "plant_faults.py"


def test_planted_faults_are_noticed():
    names = ["divide", "slice", "one_minus_sigmoid"]
    result = subprocess.run([sys.executable, SCRIPT, *names], capture_output=True, text=True)
    assert "11 faults planted in 3 primitives and words; 0 problems." in result.stdout
    assert result.returncode == 0
