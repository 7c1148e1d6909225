//! From the signed job, and the machine as it is now, to the blueprint of a sandbox.

use crate::bound::Bound;
use crate::disk;
use crate::hidden::{self, covers};
use crate::requests::{BuildOptions, DraftLayers, layer_name};
use crate::sandbox::blueprint::{Blueprint, Source, View};
use crate::sandbox::identity::Identity;
use crate::sandbox::settings::{self, Setting};
use crate::sandbox::{ADD_ONS, is_system, loopback};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use writ_core::Refusal;
use writ_core::terms::Reach;

pub struct Design<'a> {
    pub bound: &'a Bound<'a>,
    pub options: &'a BuildOptions,
    /// `None` for a built-in step.
    pub outside: Option<&'a Reach>,
}

impl Design<'_> {
    pub fn blueprint(&self) -> Result<Blueprint, Refusal> {
        let (job, reach, outside) = (&self.bound.authority.grant.job, &self.bound.reach, self.outside);
        let (own, user) = (self.bound.slot.step, outside.and_then(|outside| outside.user.as_ref()));
        let identity = user.map_or(own, |user| Identity { uid: user.uid, gid: user.gid, ..own });
        let mut views = match &self.options.draft {
            Some(layers) => self.draft_views(layers)?,
            None => self.workspace_views()?,
        };
        let workspace = job.directories().next().map(|root| Path::new(&root.path));
        let in_root =
            |path: &std::ffi::OsString| disk::beneath(workspace.unwrap_or(Path::new("/")), path.as_ref());
        let mut hidden = self.options.hidden.iter().map(in_root).collect::<Result<BTreeSet<_>, _>>()?;
        let elsewhere = hidden::resolve_all(job, &self.options.hidden_elsewhere, &hidden)?;
        // In order, so that a directory is masked before what is in it.
        let masks: BTreeSet<_> = elsewhere.iter().chain(&reach.own).collect();
        let masks = masks.into_iter().filter_map(|path| Source::at(path).ok()).collect();
        hidden.extend(elsewhere);

        // Inside the workspace a tool is in the view already, and a mount there would show what is hidden.
        let in_workspace = |path: &Path| views.iter().any(|view| path.starts_with(&view.at));
        let tools =
            job.tools.iter().map(Path::new).filter(|path| !in_workspace(path) && !covers(&hidden, path));
        let tool = |at: &Path| Ok(View { at: at.into(), lower: Some(reach.tool(at)?), ..View::default() });
        let mut tools: Vec<_> = tools.map(tool).collect::<Result<_, Refusal>>()?;
        for at in
            ADD_ONS.map(Path::new).into_iter().filter(|path| !in_workspace(path) && !covers(&hidden, path))
        {
            if let Some(lower) = Source::at(at).ok().filter(|_| tools.iter().all(|tool| tool.at != at)) {
                tools.push(View { at: at.into(), lower: Some(lower), ..View::default() });
            }
        }
        for path in &job.cache {
            let at = workspace.unwrap_or(Path::new("/")).join(path);
            if !covers(&hidden, &at) && views.iter().all(|view| view.at != at) {
                views.extend(self.cache_view(
                    at,
                    identity.uid,
                    views.first().filter(|view| !view.is_cache),
                )?);
            }
        }
        hidden.extend(reach.own.iter().cloned());
        let home = PathBuf::from(if job.home.len() > 1 { &job.home } else { "/home/writ" });
        let system = outside.is_some_and(|reach| reach.system);
        let mut links = BTreeMap::new();
        // A link such as `~/.curlrc` could steer a program that has a secret.
        if outside.is_none_or(|reach| reach.secrets.is_empty()) {
            links.extend(job.links.iter().map(|(link, target)| (link.into(), target.into())));
        }
        for Setting { path, links: way } in settings::linked() {
            if way.keys().chain([&path]).any(|part| covers(&hidden, part)) || home.starts_with(&path) {
                continue;
            }
            links.extend(way);
            let is_shown = is_system(&path)
                || views.iter().chain(&tools).any(|view| path.starts_with(&view.at))
                || (system && (path.starts_with("/var") || path.starts_with("/run")));
            if !is_shown && let Ok(lower) = Source::at(&path) {
                tools.push(View { at: path, lower: Some(lower), is_setting: true, ..View::default() });
            }
        }
        links.retain(|link: &PathBuf, _| {
            !covers(&hidden, link) && views.iter().all(|view| !link.starts_with(&view.at))
        });
        let places: Vec<_> = views.iter().map(|view| view.at.clone()).collect();
        views.iter_mut().chain(&mut tools).for_each(|view| cover(view, &hidden, &places));
        let sockets = outside.iter().flat_map(|reach| &reach.sockets).map(Path::new);
        let sockets = sockets.map(|path| Ok((path.to_owned(), reach.socket(path)?)));
        let accounts =
            ["/etc/passwd", "/etc/group"].into_iter().filter_map(|path| Source::at(path.as_ref()).ok());

        // A shell may be granted a network while it runs. A `system` step has the machine's, which must stay as it is.
        let has_network =
            !system && (job.has_network(&self.options.target) || job.is_shell(&self.options.target));
        let has_hosts = outside.is_some_and(|reach| !reach.net.is_empty());

        Ok(Blueprint {
            identity,
            user: user.map_or("writ", |user| &user.name).to_owned(),
            groups: user.map(|user| user.groups.clone()).unwrap_or_default(),
            git_settings: disk::beneath(&self.bound.scratch(own.uid), &self.options.git_settings)?,
            system,
            home,
            views,
            tools,
            links,
            sockets: sockets.collect::<Result<_, Refusal>>()?,
            masks,
            accounts: accounts.collect(),
            has_network,
            resolver: loopback::resolver_files(has_network, has_hosts),
            freshen: self.options.freshen.clone(),
            limits: job.limits,
        })
    }

    /// The workspace, then a linked worktree's git directory.
    fn workspace_views(&self) -> Result<Vec<View>, Refusal> {
        let (bound, mut views) = (self.bound, Vec::new());
        // A trial keeps one view for all its steps.
        let kept_in = bound.authority.grant.trial.map_or(Path::new(""), |_| &bound.session.resources.views);
        for (directory, upper) in bound.authority.grant.job.directories().zip(["workspace", "git"]) {
            let at = PathBuf::from(&directory.path);
            let lower = Source::of(&at, directory.open()?).map_err(disk::unusable(at.display()))?;
            let (owner, upper) = (Some(bound.reach.own_ids(lower.owner)), kept_in.join(upper));
            views.push(View { at, lower: Some(lower), owner, upper, ..View::default() });
        }
        for (number, path) in &self.options.substitutes {
            let Some(view) = views.get_mut(*number) else { continue };
            let layers = disk::beneath(&bound.scratch(bound.slot.step.uid), &self.options.substitute_layers)?;
            view.substitute_layer = Some(layers.join(number.to_string()));
            view.substitutes.push(disk::beneath(Path::new(""), path.as_ref())?);
        }
        Ok(views)
    }

    /// The same places, with a draft's directories behind them.
    fn draft_views(&self, layers: &DraftLayers) -> Result<Vec<View>, Refusal> {
        let (bound, mut views) = (self.bound, Vec::new());
        let mut places: Vec<_> =
            bound.authority.grant.job.directories().map(|directory| PathBuf::from(&directory.path)).collect();
        places.extend(places.first().map(|workspace| workspace.join(".git")));
        let lasting =
            layers.lasting.as_ref().map(|name| bound.in_caches(bound.slot.step.uid, name)).transpose()?;
        let names = std::iter::once(&layers.workspace).chain(&layers.git);
        for ((name, at), upper) in names.zip(places).zip(["workspace", "git"]) {
            let lower =
                Source::at(&bound.in_plans(name)?).map_err(disk::unusable("The draft cannot be opened"))?;
            let owner = Some(bound.reach.own_ids(lower.owner));
            let upper = lasting.clone().unwrap_or_default().join(upper);
            views.push(View {
                at,
                lower: Some(lower),
                owner,
                upper,
                is_durable: lasting.is_some(),
                ..View::default()
            });
        }
        Ok(views)
    }

    fn cache_view(&self, at: PathBuf, uid: u32, workspace: Option<&View>) -> Result<Option<View>, Refusal> {
        let (job, reach) = (&self.bound.authority.grant.job, &self.bound.reach);
        let Some(layers) = &self.options.cache_layers else { return Ok(None) };
        let upper = self.bound.in_caches(uid, layers)?.join(layer_name(&at));
        let (lower, owner) = match workspace.filter(|view| at.starts_with(&view.at)) {
            Some(workspace) => match Source::at(&at) {
                Ok(lower) if lower.kind().is_dir() => {
                    // The view opens its top to the step, so all on the way there must be the owner's.
                    let owner = workspace.owner.map(|(uid, _)| uid);
                    let is_owners = |path| Source::at(path).is_ok_and(|found| Some(found.owner.0) == owner);
                    let mut way = at.ancestors().skip(1).take_while(|above| *above != workspace.at);
                    (
                        Some(lower).filter(|lower| Some(lower.owner.0) == owner && way.all(is_owners)),
                        workspace.owner,
                    )
                }
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => (None, None),
                // A file or a link stays part of the workspace's view: never committed, and not kept.
                _ => return Ok(None),
            },
            None => {
                let lower = reach.cache(&at)?;
                let may_own = |(uid, _): &(u32, u32)| *uid == job.agent.uid || reach.may_act_as(*uid);
                let owner = lower.as_ref().map(|lower| reach.own_ids(lower.owner)).filter(may_own);
                (lower, owner)
            }
        };
        Ok(Some(View { upper, at, is_cache: true, lower, owner, ..View::default() }))
    }
}

/// Says what the view needs over its real files: no hidden ones, and a directory for each view inside it.
fn cover(view: &mut View, hidden: &BTreeSet<PathBuf>, views: &[PathBuf]) {
    let is_inner = |path: &&Path| !path.as_os_str().is_empty();
    let inside = |path: &PathBuf| path.strip_prefix(&view.at).ok().filter(is_inner).map(Path::to_owned);
    let is_topmost = |path: &PathBuf| {
        !path.ancestors().skip(1).filter(is_inner).any(|above| hidden.contains(&view.at.join(above)))
    };
    view.hidden = hidden.iter().filter_map(inside).filter(is_topmost).collect();
    let inner: Vec<_> = views.iter().filter_map(inside).collect();
    let parents = view
        .hidden
        .iter()
        .chain(&view.substitutes)
        .filter_map(|path| path.parent())
        .chain(inner.iter().map(PathBuf::as_path));
    let top = view.lower.as_ref().map_or(&view.at, |lower| &lower.path);
    for path in parents.flat_map(Path::ancestors).filter(is_inner) {
        let real = || Source::at(&top.join(path)).ok().filter(|real| real.kind().is_dir());
        view.mirrored.entry(path.to_owned()).or_insert_with(real);
    }
}
