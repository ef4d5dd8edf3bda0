"""Writes the dashboards with Grafana's Foundation SDK: python -m deploy.grafana.generate"""

import json
import re
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.grafana.panels import DASHBOARDS, DATA_AGE, Panel

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
GRID_COLUMNS = 24
PAGES_ADDRESS = "http://127.0.0.1:19341"

# Each variable's values are those of its label in these metrics.
_CHOICES = {
    "cluster": "source_up",
    "partition": "jobs|partition_nodes|usage_attempts_total",
    "account": "account_jobs|usage_attempts_total",
    "user": "user_jobs|usage_attempts_total",
}
# The page that a cell of each column leads to.
_CELL, _CLUSTER = "${__value.text:percentencode}", "cluster=${__data.fields.cluster:percentencode}"
_PERIOD = "since=${__from:date:iso}&until=${__to:date:iso}"
_PAGES = {
    "job_id": f"/job/{_CELL}?{_CLUSTER}",
    "user": f"/?user={_CELL}&{_CLUSTER}",
    "account": f"/report?by=user&account={_CELL}&{_CLUSTER}&{_PERIOD}",
    "node": f"/nodes?node={_CELL}&{_CLUSTER}",
    "project": f"/manager/{_CELL}?{_CLUSTER}",
}


def _variables_in(query: str) -> list[str]:
    return [name for name in _CHOICES if f'"${name}"' in query]


def _description(panel: Panel, variables: list[str]) -> str:
    """A metric that lacks a label cannot be narrowed by it, which nobody would guess."""
    unused = [name for name in variables if name not in _variables_in(panel.query)]
    return f"{panel.note} Not narrowed by {' or '.join(unused)}.".strip() if unused else panel.note


def _table(panel: Panel) -> table.Panel:
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": panel.legend}}
    order = common.TableSortByFieldState().display_name(panel.legend).desc(not panel.least_first)
    shown = (
        table.Panel()
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=columns))
        .sort_by([order])
        # Not the panel's unit: that would also format job ids and ports as seconds.
        .override_by_name(panel.legend, [models.DynamicConfigValue(id_val="unit", value=panel.unit)])
    )
    for label in re.search(r" by \((.*?)\)", panel.query)[1].split(", "):
        if label in _PAGES:
            link = {"title": "Open in jobtail", "url": "${jobtail:raw}" + _PAGES[label], "targetBlank": True}
            shown.override_by_name(label, [models.DynamicConfigValue(id_val="links", value=[link])])
    return shown


def _banner() -> stat.Panel:
    """Red, unless its value is 0."""
    current = models.ValueMappingResult(text="current", color="green")
    return (
        stat.Panel()
        .color_mode(styles.BigValueColorMode.BACKGROUND)
        .text_mode(styles.BigValueTextMode.VALUE_AND_NAME)
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("red"))
        .mappings([models.ValueMap(options={"0": current})])
        .no_value("No data from jobtail")
    )


def _visualisation(panel: Panel) -> stat.Panel | table.Panel | timeseries.Panel:
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    if panel.kind == "banner":
        return _banner().reduce_options(last)
    if panel.kind == "stat":
        return stat.Panel().reduce_options(last).color_mode(styles.BigValueColorMode.NONE)
    if panel.kind == "table":
        return _table(panel)
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(styles.LegendDisplayMode.LIST)
        .placement(styles.LegendPlacement.BOTTOM)
    )
    tooltip = (
        common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    )
    lines = timeseries.Panel().legend(legend).tooltip(tooltip).min(0)
    if panel.kind == "stack":
        lines.fill_opacity(35).stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
    return lines


def _query(panel: Panel) -> prometheus.Dataquery:
    query = prometheus.Dataquery().ref_id("A").datasource(SOURCE).expr(panel.query)
    if panel.kind == "table":
        return query.instant().format(PromQueryFormat.TABLE)
    if panel.kind == "banner":
        return query.instant().legend_format(panel.legend)
    return query.instant() if panel.kind == "stat" else query.range().legend_format(panel.legend)


def _variable(name: str) -> dashboard.QueryVariable:
    within = "" if name == "cluster" else ',cluster=~"$cluster"'
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(SOURCE)
        .query(f'label_values({{__name__=~"jobtail_({_CHOICES[name]})"{within}}}, {name})')
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")  # or All would spell out thousands of users in every query
        .current(models.VariableOption(text="All", value="$__all"))
    )


def render(name: str) -> str:
    title, panels = DASHBOARDS[name]
    variables = _variables_in(" ".join(panel.query for panel in panels))
    pages = (
        dashboard.DashboardLink("jobtail's pages").type(models.DashboardLinkType.LINK).url("${jobtail:raw}/")
    )
    links = dashboard.DashboardLink("jobtail").type(models.DashboardLinkType.DASHBOARDS).tags(["jobtail"])
    board = (
        dashboard.Dashboard(f"jobtail: {title}")
        .uid(f"jobtail-{name}")
        .tags(["jobtail"])
        .refresh("1m")
        .time("now-6h", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(links.include_vars(True).keep_time(True))
        .link(pages.target_blank(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Datasource").type("prometheus"))
    )
    for variable in variables:
        board.with_variable(_variable(variable))
    address = models.VariableOption(text=PAGES_ADDRESS, value=PAGES_ADDRESS)
    board.with_variable(
        dashboard.TextBoxVariable("jobtail")
        .label("jobtail's address")
        .default_value(PAGES_ADDRESS)
        .current(address)
    )
    x = y = 0
    for number, panel in enumerate([DATA_AGE, *panels], 1):
        width, height = {"banner": (GRID_COLUMNS, 3), "stat": (6, 4)}.get(panel.kind, (12, 8))
        shown = (
            _visualisation(panel)
            .id(number)
            .title(panel.title)
            .description(_description(panel, variables))
            .datasource(SOURCE)
        )
        shown.unit("none" if panel.kind == "table" else panel.unit).with_target(_query(panel))
        board.with_panel(shown.grid_pos(models.GridPos(h=height, w=width, x=x, y=y)))
        x, y = (0, y + height) if x + width == GRID_COLUMNS else (x + width, y)
    return json.dumps(board.build(), cls=JSONEncoder, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    for name in DASHBOARDS:
        (FOLDER / f"{name}.json").write_text(render(name))
