name: memplan check
description: Fail a change that makes a model need more memory, and name the layer where the growth starts.
branding:
  icon: layers
  color: blue

inputs:
  config:
    description: The configuration file. By default memplan.toml, or [tool.memplan] in pyproject.toml.
    default: ""
  model:
    description: One model to check, in place of all that the configuration lists.
    default: ""
  baseline:
    description: The baseline or plan file for `model`.
    default: ""
  base:
    description: >-
      A git revision. The job summary shows the growth that updated baselines have accepted since then. On a pull
      request it is the base branch by default, which is fetched if the checkout lacks it.
    default: ""
  against:
    description: A git revision to compare with, in place of the baselines. The checkout must hold it.
    default: ""
  allow-new:
    description: With `against`, "true" accepts a model that the revision lacks.
    default: "false"
  tolerance:
    description: How much each arena may grow, such as 2% or 4K.
    default: ""
  capacity:
    description: The most bytes that a model may need, such as 256K. MEMORY=SIZE limits only one of several memories.
    default: ""
  working-directory:
    description: The folder to run in.
    default: .
  artifact-name:
    description: The name of the artifact that holds an HTML report for each failure. Leave it empty to upload none.
    default: memplan-reports

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    - id: install
      name: Install memplan
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/memplan"
        "$RUNNER_TEMP/memplan/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[onnx]"

    # Inputs reach the script only as variables, so the shell never reads one as code.
    - id: check
      name: Check memory
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CONFIG: ${{ inputs.config }}
        MODEL: ${{ inputs.model }}
        BASELINE: ${{ inputs.baseline }}
        BASE: ${{ inputs.base }}
        AGAINST: ${{ inputs.against }}
        ALLOW_NEW: ${{ inputs.allow-new }}
        TOLERANCE: ${{ inputs.tolerance }}
        CAPACITY: ${{ inputs.capacity }}
      run: |
        arguments=("--report=$RUNNER_TEMP/memplan-reports")
        if [[ -n $CONFIG ]]; then arguments+=("--config=$CONFIG"); fi
        if [[ -n $BASELINE ]]; then arguments+=("--baseline=$BASELINE"); fi
        if [[ -n $BASE ]]; then arguments+=("--base=$BASE"); fi
        if [[ -n $AGAINST ]]; then arguments+=("--against=$AGAINST"); fi
        case $ALLOW_NEW in
          true | True | TRUE) arguments+=(--allow-new) ;;
          false | False | FALSE | "") ;;
          *) echo 'Error: allow-new must be "true" or "false"' >&2; exit 2 ;;
        esac
        if [[ -n $TOLERANCE ]]; then arguments+=("--tolerance=$TOLERANCE"); fi
        if [[ -n $CAPACITY ]]; then arguments+=("--capacity=$CAPACITY"); fi
        if [[ -n $MODEL ]]; then arguments+=(-- "$MODEL"); fi
        "$RUNNER_TEMP/memplan/bin/memplan" check "${arguments[@]}"

    - name: Upload the reports
      if: failure() && inputs.artifact-name != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ runner.temp }}/memplan-reports
        if-no-files-found: ignore
