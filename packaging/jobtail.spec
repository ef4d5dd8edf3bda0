# The tree is built beforehand and brings its own libraries, so rpm is to change nothing in it.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: jobtail
Version: @VERSION@
Release: 1
Summary: Says what happened to Slurm and Work Queue jobs, and why
License: see /opt/jobtail/licenses
AutoReqProv: no
Requires: glibc >= 2.17
Requires(post): /usr/sbin/useradd

%description
A daemon for login nodes, with events, Prometheus metrics, notifications and
web pages. It brings its own Python.

%install
cp -a %{tree}/. %{buildroot}

%post -f %{scripts}/postinst

%preun -f %{scripts}/prerm

%files
/opt/jobtail
/usr/bin/jobtail
/usr/lib/systemd/system/jobtail.service
/usr/lib/sysusers.d/jobtail.conf
/usr/share/jobtail
